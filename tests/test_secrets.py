"""A marker in the password, the webhook's URL and the customers' values must turn up nowhere."""

import json
import os
import sys
from uuid import uuid4

import pytest

from churn_pipeline.campaign import listing
from churn_pipeline.features.labels import Labels
from tests.conftest import on_all, on_postgres
from tests.support.workspace import CHURN, bank

MARKER, NUMBER = "s3cr3tmark", 918273645
AUDITED_RUN = """
import sys
from churn_pipeline.__main__ import main
def report(event, arguments):
    if event in {"socket.connect", "socket.getaddrinfo", "socket.sendto", "pickle.find_class"}:
        print("AUDIT", event, arguments, file=sys.stderr)
sys.addaudithook(report)
main()
"""


def marked():
    rows = bank().assign(Surname=MARKER)
    rows.loc[0, ["CustomerId", "Geography", "Balance", "Exited"]] = [NUMBER, MARKER, NUMBER, 0]
    return rows


def task(workspace, name, env, /, **arguments):
    """All that a scheduled task hands to Airflow, for its log and its XCom."""
    request = {"folder": str(workspace.folder), "task": name, "arguments": arguments}
    read, write = os.pipe()
    os.write(write, json.dumps(request).encode() + b"\n")
    done = workspace.process(
        sys.executable, "-m", "churn_pipeline.workflows.tasks", stdin=read, env=os.environ | env
    )
    for end in (read, write):
        os.close(end)
    return done.stdout + done.stderr


@pytest.mark.slow
@on_postgres
def test_no_failure_repeats_a_secret(live, webhook, monkeypatch):
    role = f"owner_{uuid4().hex}"
    live.sql(f"create role {role} login superuser password '{MARKER}'")
    url = live.url.replace("postgres@", f"{role}:{MARKER}@")
    env, said = {"CHURN_DATABASE_URL": url, "CHURN_ALERT_URLS": webhook.url + MARKER}, []

    def run(*more, expect=1, **changed):
        said.append(live.churn("run", *more, expect=expect, env=env | changed))

    def quote(*_, **__):
        raise ValueError(f"{MARKER} {NUMBER}")

    for rows in (
        marked().assign(Age=MARKER),
        marked().assign(Age=-NUMBER),
        marked().assign(Geography=MARKER),
        marked().assign(CustomerId=NUMBER),
        marked().assign(Exited=MARKER),
    ):
        live.load(rows)
        run()
    live.load(marked().assign(CustomerId=MARKER))
    run(expect=2)
    live.load(marked())
    run(expect=2, CHURN_DATABASE_URL=url.replace(MARKER, MARKER * 2))
    run(expect=2, CHURN_DATABASE_URL=url.replace("postgresql", "postgress"))
    run(CHURN_DATABASE_URL=url + "_gone")
    for module, name, expect in ((listing.Reasons, "of", 1), (Labels, "training", 0)):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, quote)
            run(*["--retrain"][expect:], expect=expect)
    webhook.status = 500
    live.sql(
        "create function refuse() returns trigger language plpgsql"
        " as $$ begin raise exception using message = new::text; end $$",
        "create trigger refuse before insert on churn_score_rows"
        " for each row execute function refuse()",
    )
    run()
    handover = {"origin": "test"}
    for name in ("extract", "validate", "score"):
        said.append(task(live, "run_step", env, name=name, handover=handover))
        handover = json.loads(said[-1].splitlines()[-1]).get("result")
    assert "see the server's log" in said[-1]

    tables = ("runs", "alerts", "models", "training_requests", "decisions")
    said += [live.sql(f"select * from churn_{name}").to_json() for name in tables]
    files = [*live.folder.glob("models/*/*.json"), *live.folder.glob("expectations/*")]
    said += [file.read_text() for file in (*files, live.folder / "churn.toml")]
    assert len(webhook.received) > 8
    for text in (*said, json.dumps(webhook.received)):
        assert MARKER not in text.lower()
        assert str(NUMBER) not in text


@on_all
def test_a_trigger_or_a_constraint_cannot_put_a_row_in_a_message(live, dialect):
    live.load(marked())
    live.sql(
        {
            "sqlite": "create trigger refuse before insert on churn_score_rows"
            " begin select json_extract('{}', new.customer_id || ''); end",
            "postgres": "alter table churn_score_rows add check (run_number = 1)",
            "mariadb": "create unique index refuse on churn_score_rows (customer_id)",
        }[dialect]
    )
    said = live.churn("run", expect=1)
    assert "Database" in said
    assert not [customer for customer in marked().CustomerId if str(customer) in said]


@pytest.mark.slow
def test_a_run_that_trains_loads_no_pickle_opens_no_socket_and_shares_no_file(live):
    old = {*live.folder.rglob("*")}
    done = live.process(sys.executable, "-c", AUDITED_RUN, "run", "--retrain", umask=0)
    assert (done.returncode, done.stderr) == (0, "")
    assert live.process(CHURN, "export", "list.csv", umask=0).returncode == 0
    new = {*live.folder.rglob("*")} - old
    assert {"list.csv", "model.onnx", "manifest.json"} <= {path.name for path in new}
    assert not [path for path in new if path.stat().st_mode & 0o007]


def test_a_run_leaves_no_telemetry_in_the_home_folder(live, tmp_path):
    (home := tmp_path / "home").mkdir()
    done = live.process(CHURN, "run", env={"HOME": str(home)})
    assert (done.returncode, [*home.rglob("*")]) == (0, [])
