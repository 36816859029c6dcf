"""The rules and figures that need no database."""

import re
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import churn_pipeline
from churn_pipeline.checks.drift import Histogram
from churn_pipeline.domain.gate import Evidence, judge
from churn_pipeline.domain.intervals import Estimate, wilson
from churn_pipeline.domain.list_size import ListSize
from churn_pipeline.domain.retraining import Change, LastAttempt, Situation, decide
from churn_pipeline.domain.settings import Training
from churn_pipeline.features.labelled_rows import in_holdout
from churn_pipeline.history.fingerprints import SKETCH_SIZE, share_changed
from churn_pipeline.modeling.metrics import measure, recall_in_top


def evidence(hits, champion_hits=None):
    return Evidence(
        list_share=0.2,
        customers=1000,
        leavers=400,
        churn_rate=0.4,
        challenger_recall=wilson(hits, 400),
        champion_recall=champion_hits and wilson(champion_hits, 400),
        cross_validated_recall=None,
    )


@pytest.mark.parametrize(
    ("seen", "min_recall", "objection"),
    [
        (evidence(160), None, None),
        (evidence(160, 160), 0.4, None),
        (evidence(159, 160), None, "fewer leavers than the champion"),
        (evidence(90), None, "not clearly above chance"),
        (evidence(160), 0.45, "below min_recall"),
        (evidence(160), 0.6, "out of reach"),
    ],
)
def test_the_gate(seen, min_recall, objection):
    verdict = judge(seen, min_recall)
    assert verdict.promote == (objection is None)
    assert (objection or "recall 0.400") in verdict.reason


def test_four_hundred_leavers_give_about_five_points_either_way():
    assert str(wilson(244, 407)) == str(Estimate(0.600, 0.551, 0.646))


@pytest.mark.parametrize(
    ("written", "share"),
    [("30%", 0.3), ("2%", 0.1), (1500, 0.15), ("recall 0.9", 0.2), ("100%", 0.2)],
)
def test_the_gate_looks_at_the_lists_share_but_at_least_a_tenth(written, share):
    assert ListSize.parse(written).gate_share(10_000) == share


def trainings_in_a_year(daily_change, **situation):
    start, last, count = date(2027, 1, 1), 0, 0
    for night in range(1, 366):
        change = Change(rows=(night - last) * daily_change, labels=0)
        attempt = LastAttempt(
            as_of=start + timedelta(last), same_settings=True, measure_change=lambda c=change: c
        )
        now = Situation(
            as_of=start + timedelta(night), has_champion=True, last_attempt=attempt, **situation
        )
        if decide(now, Training()).trigger:
            last, count = night, count + 1
    return count


def test_a_year_of_slow_change_asks_for_a_dozen_trainings():
    assert trainings_in_a_year(0.001) == 12
    assert trainings_in_a_year(0, drifted=("Age",)) == 0
    assert trainings_in_a_year(0.001, pinned=True) == 0


@pytest.mark.parametrize("rows", [500, 200_000])
@pytest.mark.parametrize("share", [0, 0.03, 0.5])
def test_sketches_estimate_the_share_of_changed_rows(rows, share):
    hashes = np.random.default_rng(0).integers(0, 2**63, 2 * rows)
    before, after = hashes[:rows], hashes[int(share * rows) :][:rows]
    sketches = [np.sort(side)[:SKETCH_SIZE].tolist() for side in (before, after)]
    assert share_changed(*sketches) == pytest.approx(share, rel=0.2)


def test_the_holdout_is_a_fifth_and_never_changes():
    held_out = in_holdout(pa.chunked_array([range(50_000)]))
    assert held_out.mean() == pytest.approx(0.2, abs=0.005)
    assert np.flatnonzero(held_out)[:8].tolist() == [2, 5, 11, 13, 19, 22, 25, 31]
    assert (
        in_holdout(pa.chunked_array([[str(n) for n in range(99)]])).tolist()
        == held_out[:99].tolist()
    )


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 9)), max_size=60))
def test_figures_agree_with_scikit_learn_ties_included(pairs):
    left, scores = map(np.array, zip(*pairs, (True, 5), (False, 5), strict=True))
    figures = measure(left, scores / 10)
    assert figures["roc_auc"].value == pytest.approx(metrics.roc_auc_score(left, scores))
    assert figures["pr_auc"].value == pytest.approx(metrics.average_precision_score(left, scores))
    assert figures["log_loss"].value == pytest.approx(metrics.log_loss(left, scores / 10))


def test_a_constant_score_earns_only_chance_whatever_the_row_order():
    leavers_first = np.arange(1000) < 200
    assert recall_in_top(leavers_first, np.ones(1000), 0.2) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("rows", "shift", "is_loud"),
    [(500, 0, False), (1_000_000, 0.01, False), (500, 0.5, True), (50_000, 0.5, True)],
)
def test_drift_is_an_effect_size(rows, shift, is_loud):
    then, now = np.random.default_rng(0).normal(size=(2, rows))
    effect = Histogram.of(pa.array(then)).effect_size(pa.array(now + shift))
    assert (effect >= Training().drift_threshold) == is_loud


def test_drift_copes_with_constants_gaps_and_new_categories():
    constant, countries = pa.array([1.0] * 1000), pa.array(["FR", "DE"] * 500)
    assert Histogram.of(constant).effect_size(constant) == 0
    assert Histogram.of(constant).effect_size(pa.array([1.0, None] * 500)) > 1
    assert Histogram.of(countries).effect_size(pa.array(["FR", "DE"] * 495 + ["IT"] * 10)) < 0.15
    assert Histogram.of(countries).effect_size(pa.array(["FR", "DE", "IT"] * 333)) > 1


def test_only_history_asks_what_kind_of_source_it_has():
    """The settings check these, and `init` passes them on from its options."""
    package = Path(churn_pipeline.__file__).parent
    asking = re.compile(
        r"source\.(snapshot_date|leavers_deleted|last_active|left_on|left_table|inactive_days)\b"
        r"|manifest\.history\b|\b(StoredHistory|DatedHistory|Flagged|LeavingDate|Inactive|Deleted)\("
    )
    found = {
        f.relative_to(package).parts[0]
        for f in package.rglob("*.py")
        if asking.search(f.read_text())
    }
    assert found <= {"history", "domain"}
