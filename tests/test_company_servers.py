"""Databases and buckets as companies set them up."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Barrier

import psycopg
import pymysql
import pytest

from churn_pipeline.domain.errors import TransientError
from churn_pipeline.pipeline.publish import publish_run
from churn_pipeline.pipeline.running import sole_run
from tests.conftest import on_postgres
from tests.support.servers import mysql_server, pgbouncer, postgres_server
from tests.support.steps import take
from tests.support.workspace import LISTED, Workspace, bank, day

pytestmark = pytest.mark.slow

ROWS = bank(1500).replace({"Spain": "España"})
MANUALS_QUERY = re.search(
    r"```sql\n(.*?);", (Path(__file__).parents[1] / "docs/crm-tables.md").read_text(), re.DOTALL
)[1]


def live_three_nights(workspace):
    """Trains, publishes, discards, erases, and reads what the CRM has written."""
    workspace.load(ROWS)
    workspace.init()
    workspace.set("list", carry=["Geography"])
    workspace.set("actions", NumOfProducts="Rückruf")
    workspace.churn("run")
    first, second, third = workspace.at_risk().customer_id[:3]
    workspace.sql(
        f"insert into churn_suppressions values ({first}, null, 'opted out')",
        f"insert into churn_contacts values ({second}, '{day(0)}')",
        "update churn_suppressions set reason = 'moved'",
    )
    workspace.load(ROWS.assign(Exited=ROWS.Exited.mask(ROWS.index < 5, 1)))
    for ahead in (1, 2):
        workspace.today = day(ahead)
        assert "tries again" not in workspace.churn("run")
    workspace.churn("forget", third, "--yes")
    assert str(day(2)) in workspace.churn("status")
    workspace.churn("backup", "backup.zip")
    listed = workspace.at_risk()
    assert workspace.sql(MANUALS_QUERY).customer_id.tolist() == listed.customer_id.tolist()
    assert not {first, second, third} & set(listed.customer_id)
    assert ("España" in set(listed.Geography), set(listed.as_of)) == (True, {day(2)})
    assert len(workspace.sql("select distinct run_number from churn_score_rows")) == 2
    assert workspace.alerts().empty


def test_postgres_behind_a_pooler_replicated_and_with_other_conventions(tmp_path):
    unusual = [
        "wal_level=logical",
        "DateStyle=SQL,DMY",
        "TimeZone=Pacific/Auckland",
        "default_transaction_isolation=serializable",
    ]
    with postgres_server(*unusual) as server, pgbouncer(server) as pooler:
        with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
            admin.execute("create database bank encoding 'WIN1252' template template0")
        workspace = Workspace(tmp_path, f"{pooler}/bank")
        workspace.sql("create publication everything for all tables")
        live_three_nights(workspace)
        (tmp_path / "in.csv").write_text("id,town\n1,Москва\n")
        command = ("load", "in.csv", "--db", workspace.url, "--table", "towns")
        assert "ENCODING 'UTF8'" in workspace.churn(*command, expect=2)

        with ExitStack() as stack:  # each of the pooler's sessions is as it found it
            for _ in range(10):
                client = stack.enter_context(psycopg.connect(workspace.url))
                settings = "current_setting('lock_timeout'), current_setting('DateStyle')"
                locks = "(select count(*) from pg_locks where locktype = 'advisory')"
                seen = client.execute(f"select {settings}, {locks}").fetchone()
                assert seen == ("0", "SQL, DMY", 0)
        with psycopg.connect(f"{server}/bank", client_encoding="utf8") as crm:
            assert ("Rückruf",) in crm.execute("select action_1 from churn_at_risk").fetchall()
        assert str(day(2)) in workspace.churn(
            "status", env={"CHURN_DATABASE_URL": f"{server}/bank"}
        )


def test_mysql_that_requires_primary_keys_and_tls(tmp_path):
    with mysql_server("--sql-require-primary-key", "--require-secure-transport") as server:
        port = int(server.rpartition(":")[2])
        with pymysql.connect(host="127.0.0.1", port=port, user="root") as admin:
            admin.query("create database bank")
        workspace = Workspace(tmp_path / "first", f"{server}/bank?ssl-mode=REQUIRED")
        live_three_nights(workspace)
        plain = {"CHURN_DATABASE_URL": f"{server}/bank?ssl-mode=DISABLED"}
        assert "insecure transport" in workspace.churn("status", env=plain, expect=1)

        restored = Workspace(tmp_path / "second", workspace.url)
        restored.churn("restore", "../first/backup.zip", "--prefix", "copy_", "--yes", on=day(2))
        assert len(restored.sql("select * from copy_at_risk")) == len(workspace.at_risk())


@pytest.mark.parametrize("dialect", ["postgres", "mariadb"], indirect=True)
def test_a_run_that_has_lost_its_lock_cannot_publish(live, dialect):
    before = live.at_risk()
    with live.open() as opened, sole_run(opened.store, "busy"):
        run_id = take(opened, "extract", "validate", "score").run_id
        if dialect == "postgres":
            holder = """pg_stat_activity join pg_locks using (pid)
                where locktype = 'advisory' and datname = current_database()"""
            assert live.sql(f"select backend_xmin from {holder}").iloc[:, 0].tolist() == [None]
            live.sql(f"select pg_terminate_backend(pid, 5000) from {holder}")
        else:
            holder = live.sql("select is_used_lock(sha2(concat(database(), '.churn_run'), 224))")
            live.sql(f"kill {holder.iloc[0, 0]}")
        with pytest.raises(TransientError, match="held this run's lock"):
            publish_run(opened.store, run_id, opened.today())
    assert live.at_risk().equals(before)


@on_postgres
def test_a_servers_idle_time_outs_do_not_take_the_lock(live):
    alter = f"alter database {live.url.split('/')[-1]}"
    for kind in ("session", "in_transaction_session"):
        live.sql(f"{alter} set idle_{kind}_timeout = '3s'")
    with live.open() as opened, sole_run(opened.store, "busy"):
        live.sql(f"{alter} reset all", "select pg_sleep(3.5)")  # the lock's session keeps them
        opened.source.require_locks()
        assert "under way" in live.churn("run", expect=1)


@on_postgres
def test_fifty_readers_take_a_handful_of_locks_each_whatever_the_number_of_lists(live):
    rows, copies = live.at_risk()[:1], 1200
    with live.open() as opened:
        lists = opened.store.publisher.list
        one = opened.store.tables.customer_rows("list_rows", "rank = 1")
        one = one.append_column("probability", [rows.probability]).append_column("rank", [[1]])
        for number in range(2, copies + 1):
            lists.prepare(number)
            lists.load(number, 0, "v1", one.append_column("is_new", [[True]]))
    all_reading = Barrier(50, timeout=60)

    def read(_):
        with psycopg.connect(live.url) as crm:
            (listed,) = crm.execute("select count(*) from churn_at_risk").fetchone()
            all_reading.wait()
            locks = "select count(*) from pg_locks where pid = pg_backend_pid()"
            return listed, crm.execute(locks).fetchone()[0] < 20

    with ThreadPoolExecutor(50) as readers:
        assert set(readers.map(read, range(50))) == {(LISTED, True)}


def test_a_policy_for_one_prefix_is_enough_and_a_denied_deletion_alerts(
    empty, bucket, monkeypatch, request
):
    from s3fs import S3FileSystem

    owner, storage = (
        S3FileSystem(key="churn", secret=os.environ["AWS_SECRET_ACCESS_KEY"]),
        bucket.replace("churn/", "churn/team/"),
    )
    request.addfinalizer(S3FileSystem.clear_instance_cache)
    S3FileSystem.clear_instance_cache()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "team")
    with pytest.raises(PermissionError):
        S3FileSystem().call_s3("head_bucket", Bucket="churn")
    empty.load(ROWS)
    empty.init()
    empty.set("output", storage=storage)
    empty.churn("run")
    place = storage.replace("s3://", "arn:aws:s3:::")
    denial = {"Effect": "Deny", "Principal": "*", "Action": ["s3:DeleteObject"]}
    policy = {"Version": "2012-10-17", "Statement": [denial | {"Resource": [f"{place}/*"]}]}
    owner.call_s3("put_bucket_policy", Bucket="churn", Policy=json.dumps(policy))
    empty.churn("run")
    (alert,) = empty.alerts().itertuples()
    assert (alert.kind, "s3:DeleteObject" in alert.message) == ("not_deleted", True)
    assert empty.statuses() == ["published"] * 2
    owner.call_s3("delete_bucket_policy", Bucket="churn")
    empty.churn("run")
    assert empty.alerts().resolved_at.notna().all()
