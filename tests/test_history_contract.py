"""What must hold of every kind of source, under every rule of leaving."""

import json
import shutil
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
import pytest

from churn_pipeline.history.protocol import SEEN_ON
from churn_pipeline.workflows.cycle import run_cycle
from tests.support.sources import RULES, LogSource, Source
from tests.support.steps import take, waiting_for_history
from tests.support.workspace import Workspace, month

SOURCES = [Source(rule, is_dated, customers=1500) for is_dated in (False, True) for rule in RULES]
SOURCES += [LogSource(rule, customers=1500) for rule in ("events", "subscriptions")]
FIRST, LISTED, TODAY = 6, 9, 12
# Their rows end in month 9, a month or more before these dates' horizons do.
VANISHED_AFTER, UNKNOWN_ON = month(9), (month(8), month(9))


def vanished(source):
    """Where leavers are deleted, and in a log, nobody can vanish without having left."""
    staying = sorted(source.current_on(month(FIRST)) & source.current_on(month(TODAY)))
    can_vanish = source.rule in {*RULES} - {"deleted"} and str(source) != "dated-inactive"
    return {*staying[:15]} if can_vanish else set()


def load(workspace, source, day):
    def without_the_vanished(rows):
        is_later = rows.Month > VANISHED_AFTER if source.is_dated else day > VANISHED_AFTER
        return rows[~(rows.CustomerId.isin(vanished(source)) & is_later)]

    workspace.today = day
    source.load(workspace, day, without_the_vanished)


@pytest.fixture(
    scope="module",
    params=[pytest.param(s, id=str(s), marks=pytest.mark.xdist_group(str(s))) for s in SOURCES],
)
def lived(request, tmp_path_factory):
    """Half a year of nights. Two of them publish; on the others the source is only observed."""
    source, workspace = request.param, Workspace(tmp_path_factory.mktemp("lived"), "sqlite:///b.db")
    load(workspace, source, month(FIRST))
    source.init(workspace, "--control", "20%")
    workspace.set("training", every_days=1000, history_leavers=40, drift_threshold=9)
    nights = [month(n) + timedelta(days) for n in range(FIRST, TODAY) for days in (0, 10)]
    for day in [month(LISTED), month(TODAY)] if source.is_dated else [*nights, month(TODAY)]:
        load(workspace, source, day)
        with workspace.open() as opened, waiting_for_history():
            if day in {month(LISTED), month(TODAY)}:
                run_cycle(opened)
            else:
                take(opened, "extract", "validate", origin="cli")
                workspace.sql("update churn_runs set status = 'blocked' where status = 'running'")
    return source, workspace


@pytest.fixture
def copy(lived, tmp_path):
    workspace = Workspace(shutil.copytree(lived[1].folder, tmp_path / "copy"), lived[1].url)
    workspace.today = lived[1].today
    return workspace


def conclusions(labels):
    training, specs = labels.training()
    return [
        part.rows.to_pandas().assign(left=part.left, weight=part.weights, day=part.days)
        for part in (training, labels.holdout(specs))
    ]


def assert_same(first, second):
    for was, now in zip(first, second, strict=True):
        pd.testing.assert_frame_equal(was, now)


pytestmark = pytest.mark.slow


def test_each_date_has_its_customers_and_their_true_outcomes(lived):
    source, workspace = lived
    with workspace.open() as opened:
        history = opened.models().labels.history
        assert history.matured()[-5:] == [month(n) for n in range(FIRST, TODAY - 1)]
        for day in history.matured():
            ids = history.customers(day, [])[history.id]
            left, known = history.outcomes(day, history.horizon, ids)
            everyone, gone = {*ids.to_pylist()}, source.left_by(history.horizon.after(day))
            assert everyone - vanished(source) == source.current_on(day) - vanished(source)
            assert {*ids.filter(left).to_pylist()} == everyone & gone != set()
            unknown = everyone & vanished(source) if day >= UNKNOWN_ON[0] else set()
            assert {*ids.filter(~known).to_pylist()} == unknown


def test_unknown_outcomes_are_not_learned_from(lived):
    source, workspace = lived
    with workspace.open() as opened:
        rows = pd.concat(conclusions(opened.models().labels))
    late = rows[rows.day >= pd.Timestamp(UNKNOWN_ON[0])]
    assert len(late) > 1000
    assert not late.CustomerId.isin(vanished(source)).any()


def test_no_leaver_is_scored(lived):
    source, workspace = lived
    assert {*workspace.scores().customer_id} == source.current_on(month(TODAY)) - vanished(source)


def test_nothing_later_changes_what_was_known_on_a_date(lived, copy):
    source, day = lived[0], month(TODAY)

    def known_then():
        with copy.open() as opened:
            folder = Path(mkdtemp(dir=copy.folder))
            snapshot = opened.archive.to_replay(day) or opened.read_source(day, folder, None)
            labels = opened.labels(snapshot)
            assert labels.history.last_seen().to_pandas()[SEEN_ON].max() == day
            return conclusions(labels)

    before = known_then()
    for later in (day + timedelta(3), month(TODAY + 1)):
        copy.today = later
        load(copy, source, later)
        with copy.open() as opened:
            take(opened, "extract", "validate")
    assert_same(before, known_then())


def test_deleting_every_cache_changes_no_result(copy):
    def results():
        copy.churn("run")
        with copy.open() as opened:
            rows = conclusions(opened.models().labels)
        return [
            *rows,
            copy.at_risk().drop(columns="run_id"),
            copy.sql("select * from churn_performance order by as_of, segment_by, segment"),
            copy.sql("select * from churn_departures order by customer_id, left_on"),
            pd.json_normalize(json.loads((copy.folder / "reports/impact.json").read_text())),
        ]

    before = results()
    assert len(before[3]) > 10
    shutil.rmtree(copy.folder / "reports")
    copy.sql("delete from churn_performance", "delete from churn_departures")
    assert_same(before, results())
