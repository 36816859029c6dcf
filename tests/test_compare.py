import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from churn_pipeline.domain.recipes import BUILT_IN
from churn_pipeline.modeling.scorecard import Predictions, scorecard
from tests.support.pages import text_of
from tests.support.workspace import bank

pytestmark = pytest.mark.slow


def compare(workspace, rows, *options, label="Exited", expect=0):
    rows.to_csv(workspace.folder / "t.csv", index=False)
    arguments = ("compare", "t.csv", "--label", label, "--folds", 2, "--jobs", 1, *options)
    said = workspace.churn(*arguments, expect=expect)
    if expect:
        return said
    found = json.loads((workspace.folder / "reports/compare.json").read_text())
    return said, {entry["recipe"]: entry for entry in found["entries"]}


def three_classes(rows=600):
    random = np.random.default_rng(0)
    level = random.integers(0, 3, rows)
    return pd.DataFrame(
        {
            "a": 3 * (level == 1) + random.normal(size=rows),
            "b": 3 * (level == 2) + random.normal(size=rows),
            "Level": np.array(["=low", "<b>mid", "high"])[level],
        }
    )


def test_recipes_are_ranked_and_a_twin_is_within_noise(empty, page):
    (empty.folder / "churn.toml").write_text(
        '[recipes.twin]\nmodel = "random_forest"\noptions = {n_estimators = 101}\n'
        '[recipes.net]\nbase = "adam_net"\nepochs = 2\n'
    )
    said, entries = compare(empty, bank(), "--recipe", "logistic,tree,random_forest,twin,net")
    best, second, *_ = entries
    assert {best, second} == {"twin", "random_forest"}
    assert f"Its lead over {second}" in said
    assert entries["logistic"]["behind_best"]["low"] > 0
    assert entries[best]["train"]["roc_auc"] > entries[best]["figures"]["roc_auc"]["high"]
    assert np.sum(entries["tree"]["confusion"]) == 4000
    assert any("NumOfProducts > 2.5" in rule for rule in entries["tree"]["rules"])
    text = text_of(page, empty.folder / "reports/compare.html")
    assert "Recall by epoch (train and validation)" in text
    sheet = pd.read_excel(empty.folder / "reports/compare.xlsx", engine="calamine")
    assert sheet.Recipe.tolist() == [*entries]


def test_identical_rows_stay_together_unless_asked(empty):
    noise = bank(300).assign(Exited=bank(300, seed=2).Exited)
    copies = pd.concat([noise] * 6).assign(CustomerId=range(1800), RowNumber=range(1800))
    said, honest = compare(empty, copies, "--recipe", "random_forest")
    assert "1,800 rows fall into 300 groups" in said
    _, flattered = compare(empty, copies, "--recipe", "random_forest", "--plain-splits")
    assert honest["random_forest"]["figures"]["roc_auc"]["value"] < 0.65
    assert flattered["random_forest"]["figures"]["roc_auc"]["value"] > 0.9


def test_a_customers_rows_stay_together(empty):
    months = pd.concat(
        [bank(300).assign(Exited=bank(300, seed=2).Exited, Month=m) for m in range(6)]
    )
    said, entries = compare(empty, months, "--recipe", "random_forest")
    assert "300 groups" in said
    assert entries["random_forest"]["figures"]["roc_auc"]["value"] < 0.65


def test_three_classes_and_a_test_set(empty):
    shares = ("--test-share", 0.2, "--validation-share", 0.2)
    _, entries = compare(
        empty, three_classes(), "--recipe", "logistic,softmax", *shares, label="Level"
    )
    for entry in entries.values():
        assert np.sum(entry["confusion"]) == 120
        assert entry["test"]["accuracy"] > 0.8
    with zipfile.ZipFile(empty.folder / "reports/compare.xlsx") as book:
        assert not any(b"<f>" in book.read(name) for name in book.namelist())


def test_every_built_in_recipe_runs_in_parallel(empty):
    rows = three_classes().assign(kind=np.resize(["x", "y", None], 600))
    networks = [name for name, recipe in BUILT_IN.items() if recipe.is_network]
    others = [name for name in BUILT_IN if name not in networks]
    options = ("--recipe", ",".join(others), "--test-share", 0.3, "--jobs", 2)
    assert compare(empty, rows, *options, label="Level")[1].keys() == {*others}

    (empty.folder / "churn.toml").write_text(
        "".join(f'[recipes.short_{name}]\nbase = "{name}"\nepochs = 1\n' for name in networks)
    )
    short = [f"short_{name}" for name in networks]
    options = ("--recipe", ",".join(short), "--test-share", 0.3)
    _, entries = compare(empty, rows, *options, label="Level")
    assert entries.keys() == {*short}
    assert entries["short_default"]["figures"]["accuracy"]["value"] > 0.85


def test_a_cut_off_from_training_rows_reaches_the_target_on_unseen_ones(empty):
    options = ("--recipe", "logistic", "--target-recall", 0.8, "--cut-at-target")
    _, entries = compare(empty, bank(), *options)
    assert entries["logistic"]["figures"]["recall"]["value"] == pytest.approx(0.8, abs=0.04)


def test_a_slow_or_faulty_recipe_is_skipped_with_its_reason(empty):
    (empty.folder / "churn.toml").write_text('[recipes.odd]\nmodel = "tree"\noptions = {deep = 1}')
    said, entries = compare(empty, bank(80_000), "--recipe", "svc_rbf,odd,logistic")
    assert [*entries] == ["logistic"]
    assert "svc_rbf (one fit would take" in said
    assert "'deep'. Correct the recipe's options" in said


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (bank(), ("--recipe", "logistc"), 'Did you mean "logistic"'),
        (bank(20), (), "each class needs 10"),
        (bank()[["HasCrCard", "Exited"]], (), "--plain-splits"),
    ],
)
def test_what_cannot_be_compared_says_why(empty, rows, options, message):
    assert message in compare(empty, rows, *options, expect=2)


def test_the_winner_becomes_the_recipe_and_still_faces_the_gate(live):
    live.set("recipes", weak={"base": "sgd_net", "epochs": 1})
    said = live.churn("compare", "--recipe", "weak,logistic", "--folds", 2, "--jobs", 1)
    assert (
        f"{json.loads((live.folder / 'models/v1/card.json').read_text())['data']['rows']:,} rows"
        in said
    )
    assert "needs a network" in live.churn("adopt", "logistic", expect=2)
    assert "weak in place of quick" in live.churn("adopt")
    live.churn("run")
    assert live.models()[["trigger", "status"]].values.tolist()[1] == ["settings", "refused"]


@pytest.mark.parametrize("classes", [2, 3])
def test_the_scorecard_agrees_with_scikit_learn(classes):
    random = np.random.default_rng(0)
    truth, chances = random.integers(0, classes, 500), random.dirichlet([1] * classes, 500)
    found = scorecard(Predictions(truth, chances, chances.argmax(1)))
    average = "binary" if classes == 2 else "macro"
    expected = metrics.precision_recall_fscore_support(truth, chances.argmax(1), average=average)
    assert [found[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected[:3])
    scores = chances[:, 1] if classes == 2 else chances
    assert found["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(truth, scores, multi_class="ovr")
    )
    assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, chances))
