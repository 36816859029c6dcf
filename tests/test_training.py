import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.domain.schema import Kind
from churn_pipeline.modeling.encoding import Layout
from churn_pipeline.modeling.examples import Examples
from churn_pipeline.modeling.imbalance import rebalance
from churn_pipeline.modeling.task import Sample, Task
from churn_pipeline.simulation.bank import chance_of_leaving, simulate_bank
from tests.support.workspace import QUICK_RECIPE, bank, day

pytestmark = pytest.mark.slow

KINDS = dict.fromkeys(["Age", "NumOfProducts", "IsActiveMember", "Balance"], Kind.NUMBER) | {
    "Geography": Kind.CATEGORY
}


def trained(kinds=KINDS, **recipe):
    from churn_pipeline.modeling.training import train

    rows = simulate_bank(5000, seed=1)
    recipe = Recipe.written(recipe if "base" in recipe else QUICK_RECIPE | recipe)
    task = Task(kinds=kinds, as_of=day(0), recipe=recipe, seed=0)
    return train(Sample.of(rows, np.asarray(rows["Exited"])), task)


@pytest.mark.parametrize("imbalance", ["none", "class_weights", "smote", "undersample"])
def test_probabilities_are_calibrated_however_classes_are_balanced(imbalance):
    unseen = simulate_bank(20_000, seed=2)
    scores, truth = trained(imbalance=imbalance).predict(unseen, day(0)), chance_of_leaving(unseen)
    for fifth in np.array_split(np.argsort(scores), 5):
        assert scores[fifth].mean() == pytest.approx(truth[fifth].mean(), abs=0.05)


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("Age", "default"),
        ("Geography", "default"),
        ("Geography", "tabm"),
        ("Age", "weighted_batch_norm"),
        ("Geography", "softmax"),
        ("Age", "rare_event"),
    ],
)
def test_a_saved_model_reloads_and_scores_gaps_and_new_values(tmp_path, name, base):
    model = trained({name: KINDS[name]}, base=base, epochs=2)
    rows = pa.table({"Age": [None, 1e9, 40.0], "Geography": [None, "Atlantis", "France"]})
    served = model.save(tmp_path, rows, day(0))

    import keras

    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    expected = reloaded.predict(served.encoder.encode(rows, day(0)), verbose=0)[:, 0]
    assert served.predict(rows, day(0)) == pytest.approx(expected, abs=1e-5)


def test_smote_invents_no_category():
    random = np.random.default_rng(0)
    matrix = np.column_stack([random.normal(size=300), random.choice([0, 5], 300)]).astype("f4")
    classes, groups = (np.arange(300) < 30).astype(int), np.arange(300)
    more = rebalance(Examples(matrix, Layout(1, (6,)), classes, groups, np.ones(300)), "smote", 0)
    assert more.rate == 0.5
    assert set(more.matrix[:, 1]) == {0, 5}


def test_the_default_recipe_repeats_itself_and_comes_close_to_the_truth():
    unseen = simulate_bank(20_000, seed=2)
    first, second = (trained(base="default", epochs=3).predict(unseen, day(0)) for _ in range(2))
    assert first.tolist() == second.tolist()
    assert np.abs(first - chance_of_leaving(unseen)).mean() < 0.04


def test_early_stopping_restores_the_best_weights():
    recipe = {"base": "adam_net", "learning_rate": 0.05, "stop_on": "roc_auc", "patience": 2}
    stopped = trained(**recipe)
    best = int(np.argmax(stopped.fit.curves["validation_roc_auc"])) + 1
    assert stopped.epochs == best + 2
    cut_short, rows = trained(**recipe | {"epochs": best, "patience": 0}), simulate_bank(100, 3)
    assert stopped.predict(rows, day(0)) == pytest.approx(cut_short.predict(rows, day(0)))


def test_nothing_about_held_out_customers_reaches_the_model(live):
    from churn_pipeline.features.labelled_rows import in_holdout

    frame = bank()
    held_out = in_holdout(pa.chunked_array([frame.CustomerId]))
    frame.loc[held_out, "Exited"] = 1 - frame.Exited[held_out]
    frame.loc[held_out, "Age"] += 3
    live.load(frame)
    live.churn("run", expect=1)  # as so many labels have changed
    live.churn("accept", "--yes")
    live.churn("run", "--retrain")
    with live.open() as opened:
        first, second = (opened.models().open(version) for version in ("v1", "v2"))
    rows = simulate_bank(500, seed=3)
    assert first.model.predict(rows, day(0)).tolist() == second.model.predict(rows, day(0)).tolist()
    assert first.reference.recall_cutoffs == second.reference.recall_cutoffs


def test_a_model_of_the_titanic_reloads_to_the_same_predictions(shared_data, tmp_path):
    from churn_pipeline.modeling.training import keras, train

    rows = pyarrow.csv.read_csv(shared_data / "titanic_processed.csv")
    kinds = dict.fromkeys(rows.column_names[2:], Kind.NUMBER)
    task = Task(kinds=kinds, as_of=day(0), recipe=Recipe.written({"epochs": 2}), seed=0)
    model = train(Sample.of(rows, np.asarray(rows["Survived"])), task)
    model.save(tmp_path, rows, day(0))
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    again = reloaded.predict_on_batch(model.encoder.encode(rows, day(0)))[:, 0]
    assert again.tolist() == model.predict(rows, day(0)).tolist()
