import pytest

from tests.conftest import on_both
from tests.support.steps import take
from tests.support.workspace import QUICK_RECIPE, bank, changed_bank, day

pytestmark = pytest.mark.slow


def shuffled(frame):
    """The same ids and labels, with other customers' values."""
    others = frame.sample(frac=1, random_state=0, ignore_index=True)
    return others.assign(CustomerId=frame.CustomerId, Exited=frame.Exited)


def test_the_card_records_data_recipe_trigger_metrics_and_verdict(live):
    written = live.card("v1")
    assert written["trigger"] == "no_champion"
    assert written["data"]["rows"] + written["evidence"]["customers"] == 4000
    assert written["recipe"]["epochs"] == 8
    assert written["device"] == "cpu"
    assert written["verdict"]["promote"]
    for figure in written["metrics"].values():
        assert figure["low"] < figure["value"] < figure["high"]


@on_both
def test_training_repeats_exactly_and_a_rollback_holds_until_released(live):
    first = live.scores()
    live.load(bank().sample(frac=1, random_state=0))
    live.churn("run", "--retrain")
    assert live.models().trigger.tolist() == ["no_champion", "manual"]
    assert live.scores().model_version[0] == "v2"
    assert live.scores().probability.tolist() == first.probability.tolist()

    live.churn("rollback")
    live.load(changed_bank(5))
    assert "pinned" in live.churn("run", on=day(40))
    assert live.models().status.tolist() == ["champion", "retired"]
    assert live.scores().model_version[0] == "v1"
    assert "no earlier champion" in live.churn("rollback", expect=2)

    live.churn("release")
    live.churn("run", on=day(41))
    assert live.models().trigger.tolist()[-1] == "schedule"


def test_a_challenger_on_shuffled_labels_is_refused_and_the_champion_stays(live):
    live.load(shuffled(bank()))
    assert "not clearly above chance" in live.churn("run", "--retrain")
    assert live.models().status.tolist() == ["champion", "refused"]
    assert live.scores().model_version[0] == "v1"
    assert "--force" in live.churn("promote", "v2", expect=2)
    live.churn("promote", "v2", "--force")
    assert live.models().status.tolist() == ["retired", "champion"]


def test_without_a_champion_a_refusal_publishes_nothing_until_the_labels_are_repaired(empty):
    empty.load(bank().assign(Exited=bank().Exited.sample(frac=1, random_state=0).to_numpy()))
    empty.init()
    for _ in range(2):
        assert "v1 was refused" in empty.churn("run", expect=1)
    assert empty.scores().empty
    assert len(empty.models()) == 1
    empty.load(bank())
    assert "`churn accept`" in empty.churn("run", expect=1)  # so many labels have changed
    empty.churn("accept", "--yes")
    empty.churn("run")
    assert empty.models().status.tolist() == ["refused", "champion"]


def test_drift_retrains_after_the_minimum_interval(live):
    live.load(changed_bank(4).eval("Age = Age + 8"))
    assert "drift in Age" in live.churn("run")
    assert len(live.models()) == 1
    live.churn("run", on=day(3))
    assert live.models().trigger.tolist() == ["no_champion", "drift"]
    live.load(changed_bank(6).eval("Age = Age + 8"))
    live.churn("run", on=day(9))
    assert len(live.models()) == 2
    assert live.alerts().kind.tolist().count("drift") == 1


def test_with_approval_a_model_that_passes_waits_for_a_person(live):
    live.set("gate", approval=True)
    live.churn("run", "--retrain")
    assert live.models().status.tolist() == ["champion", "pending"]
    assert live.alerts().kind.tolist() == ["approval_needed"]
    live.churn("promote", "v2")
    live.churn("run")
    assert live.scores().model_version[0] == "v2"


def test_a_champion_that_uses_an_ignored_column_gives_way_to_a_weaker_model(live):
    live.set("columns", ignore=["Age"])
    live.churn("run")
    models = live.models()
    assert models.status.tolist() == ["retired", "champion"]
    assert models.recall[1] < models.recall[0]


def test_a_damaged_champion_is_replaced(live):
    (live.folder / "models" / "v1" / "model.onnx").write_bytes(b"junk")
    assert "gone or damaged" in live.churn("run")
    assert live.scores().model_version[0] == "v2"


def test_the_list_ships_on_the_champion_when_training_fails(live):
    live.set("training", device="gpu")
    said = live.churn("run", "--retrain")
    if len(live.models()) == 2:
        assert live.card("v2")["device"] == "gpu"  # this machine has one
        return
    assert "TensorFlow sees none" in said
    assert live.statuses() == ["published", "published"]
    assert live.alerts().kind.tolist() == ["training_failed"]
    assert [path.name for path in (live.folder / "models").iterdir()] == ["v1"]


def test_four_leavers_get_a_message_with_the_fix(empty):
    empty.load(bank().assign(Exited=[1] * 4 + [0] * 3996))
    empty.init()
    assert "training needs at least 10 of each" in empty.churn("run", expect=1)


def test_a_small_business_gets_a_list_through_cross_validation(
    empty, monkeypatch, quick_cross_validation
):
    monkeypatch.setattr("churn_pipeline.modeling.challenger.cross_validate", quick_cross_validation)
    monkeypatch.setattr("churn_pipeline.modeling.challenger.BEYOND_DOUBT", 99)  # no lucky holdout
    empty.load(bank(800))
    empty.init()
    empty.set("recipes", quick=QUICK_RECIPE | {"epochs": 20})
    assert "cross-validated" in empty.churn("run")
    assert len(empty.at_risk()) == round(len(empty.scores()) / 5)


def test_a_leak_that_appears_later_is_never_trained_on(live):
    live.load(bank().eval("NumOfProducts = NumOfProducts * (1 - Exited)"))
    assert "NumOfProducts gives the label away" in live.churn("run", "--retrain")
    assert live.models().status.tolist() == ["champion"]
    assert live.alerts().kind.tolist() == ["training_failed"]


def test_releasing_a_pin_lets_the_waiting_model_in(live):
    live.churn("run", "--retrain")
    live.churn("rollback")
    live.churn("run", "--retrain")
    assert live.models().status.tolist() == ["champion", "retired", "pending"]
    live.churn("release")
    assert live.models().status.tolist() == ["retired", "retired", "champion"]


def test_training_never_uses_a_snapshot_from_before_an_accepted_change(live):
    live.load(bank().eval("Balance = Balance * 100"))
    live.churn("run", expect=1)
    live.churn("accept", "--yes")
    with live.open() as opened:
        assert take(opened, "train") is None
    live.churn("run")
    assert set(live.at_risk().model_version) == {"v2"}
