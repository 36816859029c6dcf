"""What each release stored must open whole, and go on working."""

import shutil
from datetime import date, timedelta

import pytest

from churn_pipeline.workflows.cycle import run_cycle
from tests.support.release import RELEASES
from tests.support.workspace import Workspace


@pytest.mark.parametrize("archive", sorted(RELEASES.glob("*.zip")), ids=lambda file: file.stem)
def test_a_released_workspace_opens_and_its_champion_scores_as_before(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    workspace = Workspace(tmp_path, "sqlite:///bank.db")
    scores, at_risk = workspace.scores(), workspace.at_risk()
    assert "v1" in workspace.churn("models")
    assert "at rank 1 " in workspace.churn("explain", at_risk.customer_id[0])
    assert workspace.at_risk().equals(at_risk)

    next_day = date.fromisoformat(scores.as_of[0]) + timedelta(1)
    with workspace.open(today=lambda: next_day) as context:
        run_cycle(context)
    assert workspace.statuses() == ["published"] * 3
    assert workspace.scores().customer_id.equals(scores.customer_id)  # the forgotten stay out
    assert workspace.scores().probability.tolist() == pytest.approx(scores.probability, abs=1e-5)
    assert {*workspace.at_risk().customer_id} == {*at_risk.customer_id}
    assert workspace.alerts().empty
