"""Nights, edits, and the commands that change a workspace, in seeded random orders.

A command that is added to the product gets a rule here.
"""

import os
import shutil
import tempfile
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.sources import INACTIVE_DAYS, Source, night
from tests.support.workspace import Workspace

SOURCE = Source("inactive", customers=1500, months=30)
EDITS = [
    ("source", "inactive_days", INACTIVE_DAYS - 6),
    ("source", "horizon", "12m"),
    ("source", "snapshot_date", "Nowhere"),
    ("columns", "ignore", ["Surname", "Geography"]),
    ("output", "history_days", 100),
    ("training", "history_leavers", 100_000),
    ("list", "size", "30%"),
]


class Lifetime(RuleBasedStateMachine):
    def __init__(self, template):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.workspace = Workspace(
            shutil.copytree(template.folder, Path(self.scratch.name, "w")), template.url
        )
        self.workspace.today = template.today
        self.balance, self.scale = "Balance", 1
        self.suppressed, self.forgotten, self.controls = set(), set(), set()
        self.months, self.lists = self.stored_months(), self.stored_lists()

    def teardown(self):
        self.scratch.cleanup()

    def load(self):
        def as_it_is_now(rows):
            scaled = rows.assign(EstimatedSalary=rows.EstimatedSalary * self.scale)
            return scaled.rename(columns={"Balance": self.balance})

        SOURCE.load(self.workspace, self.workspace.today, as_it_is_now)

    def stored_months(self):
        return {path.parent.name[:6] for path in self.workspace.folder.glob("snapshots/*/part-*")}

    def stored_lists(self):
        return {*self.workspace.sql("select distinct run_id from churn_at_risk_history").run_id}

    def conclusions(self):
        with self.workspace.open() as opened:
            models = opened.models()
            return models.champion_name(), models.labels.training()[0]

    def is_pinned(self):
        return bool(self.workspace.sql("select * from churn_state").pinned[0])

    @rule(days=st.sampled_from([1, 9, 31]))
    def a_night(self, days):
        self.workspace.today += timedelta(days)
        self.load()
        self.workspace.churn("run")
        assert {*self.workspace.scores().customer_id} == SOURCE.current_on(
            self.workspace.today
        ) - self.forgotten

    @rule()
    def a_dry_run(self):
        before = self.workspace.at_risk(), {*self.workspace.folder.glob("*/*/*")}
        self.workspace.churn("run", "--dry-run", "--retrain")
        assert self.workspace.at_risk().equals(before[0])
        assert {*self.workspace.folder.glob("*/*/*")} == before[1]

    @rule(back=st.sampled_from([0, 1, 9]))
    def a_replay(self, back):
        day, live = self.workspace.today - timedelta(back), self.workspace.at_risk().as_of[0]
        self.workspace.churn(
            "run", "--as-of", day, expect={0, 2}, on=self.workspace.today + timedelta(1)
        )
        assert self.workspace.at_risk().as_of[0] == live

    @precondition(lambda self: not self.is_pinned())
    @rule(edit=st.sampled_from(EDITS), is_dry=st.booleans())
    def an_edit_that_is_undone(self, edit, is_dry):
        workspace, (section, key, value) = self.workspace, edit
        workspace.churn("run")
        (champion, rows), written = (
            self.conclusions(),
            (workspace.folder / "churn.toml").read_text(),
        )
        workspace.set(section, **{key: value})
        workspace.churn("run", *["--dry-run"] * is_dry, expect={0, 1})
        (workspace.folder / "churn.toml").write_text(written)
        workspace.churn("run")
        restored, again = self.conclusions()
        assert (restored, workspace.scores().model_version[0]) == (champion, champion)
        assert again.rows.equals(rows.rows)
        assert again.left.tolist() == rows.left.tolist()

    @rule()
    def a_second_init(self):
        before = self.conclusions()[0]
        SOURCE.init(self.workspace, "--force", "--yes", quick=False)
        self.workspace.churn("run")
        assert self.workspace.scores().model_version[0] == before

    @rule()
    def a_renaming(self):
        champion = self.conclusions()[0]
        self.balance = {"Balance": "Savings", "Savings": "Balance"}[self.balance]
        self.load()
        self.workspace.churn("run", expect=1)
        self.workspace.churn("accept", "--yes")
        assert self.conclusions()[0] == champion
        self.workspace.churn("run")

    @precondition(lambda self: not self.is_pinned())
    @rule()
    def a_change_of_units(self):
        self.scale = {1: 100, 100: 1}[self.scale]
        self.load()
        self.workspace.churn("run", expect=1)
        self.workspace.churn("accept", "--yes")
        self.workspace.churn("run")
        card = self.workspace.card(self.workspace.scores().model_version[0])
        is_new = card["data"]["snapshot_id"] == self.workspace.scores().run_id[0]
        assert is_new or "EstimatedSalary" not in card["definition"]["features"]

    @rule(place=st.integers(0, 20))
    def an_opt_out(self, place):
        self.suppressed.add(customer := self.workspace.at_risk().customer_id[place])
        self.workspace.sql(f"insert into churn_suppressions values ({customer}, null, null)")

    @rule(place=st.integers(0, 20))
    def an_erasure(self, place):
        self.forgotten.add(customer := self.workspace.at_risk().customer_id[place])
        self.workspace.churn("forget", "--yes", customer)

    @rule()
    def a_rollback_or_its_release(self):
        self.workspace.churn("release" if self.is_pinned() else "rollback", expect={0, 2})
        self.workspace.churn("run")

    @precondition(lambda self: not self.is_pinned())
    @rule(back=st.sampled_from([0, 40]))
    def a_retraction_that_is_undone(self, back):
        workspace, (champion, rows) = self.workspace, self.conclusions()
        listed = workspace.at_risk()
        workspace.churn("retract", "--from", workspace.today - timedelta(back), "--yes")
        workspace.churn("retract", "--undo", "--yes")
        assert workspace.at_risk().equals(listed)
        restored, again = self.conclusions()
        assert (restored, again.left.tolist()) == (champion, rows.left.tolist())

    @rule()
    def a_backup_and_its_restoring(self):
        archive, listed = Path(self.scratch.name, "churn.zip"), self.workspace.at_risk()
        self.workspace.churn("backup", archive)
        shutil.rmtree(self.workspace.folder)
        self.workspace.folder.mkdir()
        self.workspace.churn("restore", archive, "--yes")
        assert self.workspace.at_risk().equals(listed)

    @invariant()
    def nobody_is_listed_who_must_not_be(self):
        listed = self.workspace.at_risk()
        history = self.workspace.sql("select * from churn_at_risk_history")
        self.controls |= {*history.customer_id[history.is_control == 1]}
        leavers = SOURCE.left_by(pd.Timestamp(listed.as_of[0]).date())
        assert len(listed) > 200
        assert not {*listed.customer_id} & (leavers | self.suppressed | self.controls)
        assert not {*history.customer_id, *self.workspace.scores().customer_id} & self.forgotten

    @invariant()
    def nothing_is_lost(self):
        """No order here lasts long enough for a month or a list to age out."""
        months, lists = self.stored_months(), self.stored_lists()
        assert self.months <= months
        assert self.lists <= lists
        self.months, self.lists = months, lists


@pytest.mark.slow
def test_no_order_of_commands_lists_the_wrong_customer_or_loses_history(empty):
    for number in range(6, 11):
        night(empty, number, source=SOURCE)
        if number == 6:
            SOURCE.init(empty, "--control", "10%")
            empty.set("training", every_days=1000, history_leavers=60, drift_threshold=9)
        empty.churn("run")
    assert len(empty.models()) == 2
    run_state_machine_as_test(
        lambda: Lifetime(empty),
        settings=settings(
            max_examples=int(os.environ.get("LIFETIMES", 3)),
            stateful_step_count=12,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
