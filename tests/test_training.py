import numpy as np
import pyarrow as pa
import pytest

from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.domain.schema import Kind
from churn_pipeline.modeling.features import Layout
from churn_pipeline.modeling.imbalance import rebalance
from churn_pipeline.simulation.bank import chance_of_leaving, simulate_bank
from tests.support.workspace import QUICK_RECIPE, bank, day

KINDS = dict.fromkeys(["Age", "NumOfProducts", "IsActiveMember", "Balance"], Kind.NUMBER) | {
    "Geography": Kind.CATEGORY
}


def trained(kinds=KINDS, **recipe):
    from churn_pipeline.modeling.training import Task, train

    rows = simulate_bank(5000, seed=1)
    task = Task(kinds=kinds, as_of=day(0), recipe=Recipe(**QUICK_RECIPE | recipe), seed=0)
    return train(rows, np.asarray(rows["Exited"], bool), task)


@pytest.mark.parametrize("imbalance", ["none", "class_weights", "smote"])
def test_probabilities_are_calibrated_however_classes_are_balanced(imbalance):
    unseen = simulate_bank(20_000, seed=2)
    scores, truth = trained(imbalance=imbalance).predict(unseen, day(0)), chance_of_leaving(unseen)
    for fifth in np.array_split(np.argsort(scores), 5):
        assert scores[fifth].mean() == pytest.approx(truth[fifth].mean(), abs=0.05)


@pytest.mark.parametrize("name", ["Age", "Geography"])
def test_a_saved_model_reloads_and_scores_gaps_and_new_values(tmp_path, name):
    model = trained({name: KINDS[name]})
    rows = pa.table({"Age": [None, 1e9, 40.0], "Geography": [None, "Atlantis", "France"]})
    served = model.save(tmp_path, rows, day(0))

    import keras

    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    expected = reloaded.predict(served.encoder.encode(rows, day(0)), verbose=0)[:, 0]
    assert served.predict(rows, day(0)) == pytest.approx(expected, abs=1e-5)


def test_smote_invents_no_category():
    random = np.random.default_rng(0)
    matrix = np.column_stack([random.normal(size=300), random.choice([0, 5], 300)]).astype("f4")
    rows, left, _ = rebalance(matrix, np.arange(300) < 30, Layout(1, (6,)), "smote", seed=0)
    assert left.mean() == 0.5
    assert set(rows[:, 1]) == {0, 5}


def test_nothing_about_held_out_customers_reaches_the_model(live):
    from churn_pipeline.ingest.labels import in_holdout

    frame = bank()
    held_out = in_holdout(pa.chunked_array([frame.CustomerId]))
    frame.loc[held_out, "Exited"] = 1 - frame.Exited[held_out]
    frame.loc[held_out, "Age"] += 3
    live.load(frame)
    live.churn("run", "--retrain")
    with live.open() as context:
        from churn_pipeline.stages.champion import open_version

        first, second = (open_version(context, version) for version in ("v1", "v2"))
    rows = simulate_bank(500, seed=3)
    assert first.model.predict(rows, day(0)).tolist() == second.model.predict(rows, day(0)).tolist()
    assert first.reference.recall_cutoffs == second.reference.recall_cutoffs
