"""`kill -9` at seeded moments. KILLS=200 in the environment tries that many in place of a few."""

import os
import random
import shutil
import signal
from contextlib import nullcontext

import pytest
import sqlalchemy as sa

from tests.conftest import on_both
from tests.support.kills import PHASES, run_apart, watching
from tests.support.workspace import LISTED, SCORED

pytestmark = pytest.mark.slow

SHARES = {
    "migration": 0.1,
    "extraction": 0.25,
    "training": 0.1,
    "promotion": 0.1,
    "publishing": 0.45,
}
KILLS = int(os.environ.get("KILLS", 10))


def relation_names(workspace):
    with workspace.connect() as connection:
        return sa.inspect(connection).get_table_names()


def assert_nothing_is_left_over(workspace):
    assert "running" not in workspace.statuses()
    assert not [*workspace.folder.rglob("*.partial")]
    for version in workspace.folder.glob("models/*"):
        assert len([*version.iterdir()]) == 6
    assert workspace.models().status.tolist().count("champion") == 1
    runs = workspace.sql("select run_number from churn_runs where status = 'published'")
    kept = {f"_{number}" for number in runs.run_number}
    for name in relation_names(workspace):
        assert not name[-1].isdigit() or name[name.rindex("_") :] in kept
    for table in ("churn_score_rows", "churn_list_rows"):
        assert {*workspace.sql(f"select distinct run_number from {table}").run_number} <= {
            *runs.run_number
        }


@on_both
@pytest.mark.parametrize("phase", PHASES)
def test_after_a_kill_the_list_is_whole_and_the_next_run_needs_no_help(live, create, phase):
    moments = random.Random(f"{phase} {live.url[:6]}")
    rows = live.sql("select * from customers")

    def start_afresh():
        if phase == "migration":
            for file in live.folder.glob("bank.db*"):
                file.unlink()
            for name in ("models", "snapshots"):  # a folder with a past would have to claim
                shutil.rmtree(live.folder / name, ignore_errors=True)
            live.url = create()
            live.set("source", url=live.url)
            live.load(rows)

    start_afresh()
    status, seconds = run_apart(live, phase)
    assert status == 0
    for _ in range(max(round(KILLS * SHARES[phase] / 2), 1)):
        start_afresh()
        with (
            nullcontext({(LISTED, SCORED, True)})
            if phase == "migration"
            else watching(live) as seen
        ):
            assert run_apart(live, phase, moments.uniform(0, seconds))[0] == -signal.SIGKILL
            assert run_apart(live)[0] == 0
        assert seen == {(LISTED, SCORED, True)}
        assert (len(live.at_risk()), live.statuses()[-1]) == (LISTED, "published")
        assert_nothing_is_left_over(live)
    # Each run that was killed before it published has been reported.
    assert (live.alerts().kind == "failed").sum() == live.statuses().count("failed")
