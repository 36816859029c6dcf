"""What each release stored must open whole, and go on working."""

import json
import shutil
import signal
import subprocess
import sys
from datetime import date, timedelta

import pytest

from tests.conftest import on_both, on_postgres
from tests.support.release import NEXT_NIGHT, NIGHTS, RELEASES, SOURCES, next_night, night
from tests.test_forget import traces

KILLED_UPGRADE = """
import os, sys, sqlalchemy as sa
from churn_pipeline.__main__ import main
word = sys.argv.pop()
@sa.event.listens_for(sa.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *_):
    if word in statement:
        os.kill(os.getpid(), 9)
main()
"""


def unpack(workspace, name):
    """Makes it the workspace that release 0.1.0 left, and returns what 0.1.0 went on to do."""
    dialect = workspace.url.partition(":")[0]
    shutil.unpack_archive(RELEASES / f"0.1.0-{name}-{dialect}.zip", workspace.folder)
    if dialect != "sqlite":
        dump = workspace.folder / "database.sql"
        restore = ["psql", "-q", "-v", "ON_ERROR_STOP=1", "-f", dump, workspace.url]
        subprocess.run(restore, check=True, capture_output=True)
        dump.unlink()
        workspace.set("source", url=workspace.url)
    workspace.today = NIGHTS[-1]
    expected = json.loads((workspace.folder / "expected.json").read_text())
    (workspace.folder / "expected.json").unlink()
    return expected


def test_a_first_nights_workspace_opens_and_its_champion_scores_as_before(empty):
    shutil.unpack_archive(RELEASES / "0.1.0.zip", empty.folder)
    scores, at_risk = empty.scores(), empty.at_risk()
    assert "v1" in empty.churn("models")
    assert "at rank 1 " in empty.churn("explain", at_risk.customer_id[0])
    assert empty.at_risk().equals(at_risk)

    empty.churn("run", on=date.fromisoformat(scores.as_of[0]) + timedelta(1))
    assert empty.statuses() == ["published"] * 3
    assert empty.scores().customer_id.equals(scores.customer_id)  # the forgotten stay out
    assert empty.scores().probability.tolist() == pytest.approx(scores.probability, abs=1e-5)
    assert {*empty.at_risk().customer_id} == {*at_risk.customer_id}
    assert empty.alerts().empty


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("name", SOURCES)
def test_a_workspace_with_a_past_goes_on_as_its_own_release_would_have(empty, name):
    expected, source = unpack(empty, name), SOURCES[name]
    lists = "select * from churn_at_risk_history order by run_id, customer_id"
    before, alerts = empty.sql(lists), len(empty.alerts())
    assert json.loads(empty.churn("status", "--json"))["learns_from_history"]
    assert "at rank 1 " in empty.churn("explain", empty.at_risk().customer_id[0])
    assert json.loads(empty.churn("impact", "--json"))["overall"]
    assert empty.sql(lists).equals(before)

    found, forgotten = next_night(empty, source), expected.pop("forgotten")
    assert found.pop("probability") == pytest.approx(expected.pop("probability"), abs=1e-5)
    assert found == expected
    assert len(empty.alerts()) == alerts
    assert traces(empty, forgotten) == []
    leaver = empty.sql("select * from churn_imported_departures").customer_id
    for customer in leaver[:1]:
        empty.churn("forget", "--yes", customer)
        assert traces(empty, customer) == []


@pytest.mark.slow
@on_both
@pytest.mark.parametrize(
    "word", ["ADD COLUMN went_live", "INSERT INTO churn_decisions", "VIEW churn_at_risk "]
)
def test_an_upgrade_that_is_killed_finishes_on_the_next_run(empty, word):
    expected = unpack(empty, "deleted")
    listed = empty.at_risk()
    done = empty.process(sys.executable, "-c", KILLED_UPGRADE, "status", word)
    assert done.returncode == -signal.SIGKILL
    assert empty.at_risk().equals(listed)
    night(empty, SOURCES["deleted"], NEXT_NIGHT)
    assert sorted(empty.at_risk().customer_id) == expected["listed"]
    assert empty.sql("select * from churn_decisions").kind.tolist().count("upgraded") == 1


@on_postgres
def test_an_upgrade_keeps_what_others_have_built_beside_the_lists(empty):
    unpack(empty, "flag")
    empty.sql(
        "create table churn_list_rows_20261231 as select * from churn_list_rows",
        "create view calls as select * from churn_list_rows",
        "grant select on churn_list_rows to pg_monitor",
    )
    assert "which calls reads directly" in empty.churn("status", expect=2)
    assert empty.sql("select * from churn_alembic_version").version_num[0] == "0001"
    empty.sql("drop view calls")
    empty.churn("status")
    tables = empty.sql("select tablename from pg_tables where tablename ~ 'list_rows'")
    assert {*tables.tablename} == {"churn_list_rows", "churn_list_rows_20261231"}
    assert len(empty.sql("set local role pg_monitor", "select * from churn_list_rows")) > 100


@pytest.mark.parametrize("dialect", ["mariadb"], indirect=True)
def test_an_upgrade_that_mysql_could_not_roll_back_is_repeated(live):
    listed = live.at_risk()
    live.sql(
        "update churn_alembic_version set version_num = '0001'",
        "alter table churn_state drop column revision",
        "drop table churn_imported_departures",
    )
    live.churn("run")
    assert live.at_risk().customer_id.equals(listed.customer_id)


@pytest.mark.parametrize("noted_in", ["suite", "card"])
def test_what_barred_a_model_in_the_first_release_goes_on_barring_it(empty, noted_in):
    unpack(empty, "flag")
    moment = str(empty.models().trained_at[1]) + "+00:00"
    file = empty.folder / (
        "expectations/customers.json" if noted_in == "suite" else "models/v2/card.json"
    )
    written = json.loads(file.read_text())
    if noted_in == "suite":
        written["meta"]["redefined"] = {"Age": moment}
    else:  # `init --force` has since wiped the suite
        written["definition"]["features"]["Age"] = f"number since {moment}"
    file.write_text(json.dumps(written))
    assert "relies on Age" in empty.churn("promote", "v1", expect=1)


def test_runs_that_the_first_release_dated_ahead_are_set_aside(empty):
    unpack(empty, "flag")
    source, trained_on = SOURCES["flag"], date.fromisoformat(empty.models().as_of[1])
    today = trained_on - timedelta(1)
    empty.sql(f"update churn_models set trained_at = '{today} 00:00:0' || substr(model_version, 2)")
    night(empty, source, today)
    assert {*empty.at_risk().as_of} == {str(today)}
    assert {*empty.scores().customer_id} <= source.current_on(today)
    assert "a date that had not come" in empty.churn("promote", "v2", expect=1)
    assert (empty.sql("select * from churn_performance").measured_on <= str(today)).all()
