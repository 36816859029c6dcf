"""Database URLs: their secrets, their options, and databases that are compiled for but not run."""

from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import oracle

from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.engines import _mysql_tls
from churn_pipeline.connections.urls import masked, parse_url, shown_name, without_secrets
from churn_pipeline.domain.errors import TransientError, UsageError
from churn_pipeline.sources.table import SourceTable
from tests.support.workspace import bank

SECRETS = [
    "mssql+pyodbc:///?odbc_connect=" + quote("DSN=crm;UID=me;PWD={MARKER;1}"),
    "trino://me@host/hive?access_token=MARKER",
    "trino://me@host/hive?http_headers=" + quote('{"Authorization": "Bearer MARKER"}'),
    "trino://me@host/hive?extra_credential=" + quote('[["a", "MARKER"]]'),
    "snowflake://me@account/db?token=MARKER&authenticator=oauth",
    "snowflake://me@account/db?private_key_file_pwd=MARKER",
    "bigquery://project?credentials_base64=MARKER",
    "awsathena+rest://host/db?aws_secret_access_key=MARKER",
    "mssql+pyodbc:///?odbc_connect=" + quote('DSN=crm;PWD={MARKER:"1}};}'),
    "presto://me@host/hive?auth=MARKER",
    "db2://host/bank;UID=me;PWD=MARKER",
    "postgresql://me:MARKER@host/bank?sslpassword=MARKER",
    "clickhouse://host/db?http_proxy=" + quote("http://me:MARKER@proxy"),
]


@pytest.mark.parametrize("written", SECRETS)
def test_a_secret_is_neither_stored_nor_shown(written):
    url = parse_url(written)
    quoted = masked(f"cannot use {url.password} {url.database} {[*url.query.values()]}", url)
    assert "MARKER" not in without_secrets(url) + shown_name(url) + quoted


def test_options_that_are_no_secret_are_stored():
    url = parse_url("postgresql://me@host/bank?sslkey=me.key&sslmode=verify-full&passfile=pass")
    assert parse_url(without_secrets(url)) == url


@pytest.mark.parametrize("password", ["a@MARKER", "a@MARKER/b", "a@MARKER?b"])
def test_a_password_with_an_at_sign_is_not_taken_for_the_host(password):
    with pytest.raises(UsageError, match="%40"):
        parse_url(f"postgresql://me:{password}@host/bank")


@pytest.mark.parametrize(
    "written", ["postgresql://me@host:5432/bank?password=a@MARKER", "oracle://me/MARKER@host/bank"]
)
def test_a_url_that_would_show_part_of_its_password_is_refused(written):
    with pytest.raises(UsageError, match=r"%40|a colon"):
        parse_url(written)


def test_a_path_is_not_taken_for_a_secret():
    assert (
        parse_url(without_secrets(parse_url("sqlite:////keys:1/a.db"))).database == "/keys:1/a.db"
    )


@pytest.mark.parametrize(
    ("options", "checks_name"), [("ssl=1", False), ("ssl=1&ssl_check_hostname=True", True)]
)
def test_tls_for_mysql_is_never_weaker_than_was_asked(options, checks_name):
    assert _mysql_tls(dict(parse_qsl(options))) == {"ssl": {"check_hostname": checks_name}}


@pytest.mark.filterwarnings("ignore:Query string argument")
def test_init_saves_no_token_and_one_that_an_earlier_release_saved_still_works(empty):
    empty.load(bank(500))
    empty.url += "?access_token=MARKER"
    said = empty.init()
    assert "was not saved" in said
    assert "MARKER" not in said + (empty.folder / "churn.toml").read_text()
    empty.set("source", url=empty.url)
    said = empty.churn("status")
    assert ("holds a token" in said, "MARKER" in said) == (True, False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [("ssl-mode=VERIFY_CA", "Add ssl-ca"), ("ssl-mode=yes", "REQUIRED"), ("useSSL=1", "no option")],
)
def test_a_wrong_option_for_mysql_is_named(options, cause):
    with pytest.raises(UsageError, match=cause):
        Database(f"mysql://me@127.0.0.1/bank?{options}", Path())


def test_an_odbc_connection_that_drops_is_worth_another_try(tmp_path):
    database = Database("sqlite:///bank.db", tmp_path)
    dropped = database.safe_error(Exception("08S01", "[08S01] Communication link failure"))
    assert isinstance(dropped, TransientError)
    assert "MARKER" not in str(database.safe_error(Exception("22018", "Cannot convert MARKER")))


def test_names_keep_their_case_where_sqlalchemy_would_lower_it(empty):
    empty.sql('create table customers as select 1 as CUSTOMERID, 2 as "Fee"')
    database, sent = Database(empty.url, empty.folder), []
    # SQLite stands in for Oracle and Snowflake, whose dialects ask for this.
    database.engine.dialect.requires_name_normalize = True
    sa.event.listen(database.engine, "before_execute", lambda _, query, *rest: sent.append(query))
    source = SourceTable(database, "customers", None)
    assert next(source.parts(source.columns)).to_pydict() == {"CUSTOMERID": [1], "Fee": [2]}
    assert str(sent[-1].compile(dialect=oracle.dialect())).startswith('SELECT "CUSTOMERID", "Fee"')


def test_a_query_that_sql_server_could_not_nest_is_sent_as_it_is(empty):
    empty.sql("create table t (a)")
    database, sent = Database(empty.url, empty.folder), []
    database.nests_queries = False
    sa.event.listen(database.engine, "before_execute", lambda _, query, *rest: sent.append(query))
    query = "WITH rows AS (SELECT 1 AS a, 2 AS b, 3 AS c) SELECT * FROM rows"
    assert next(SourceTable(database, None, query).parts("ca")).to_pydict() == {"c": [3], "a": [1]}
    assert {str(statement).strip() for statement in sent} == {query}


def url_of(kind, hook=None, **fields):
    from airflow.sdk.exceptions import AirflowException

    from churn_pipeline.airflow import connection_urls

    def get_hook():
        if hook is None:
            raise AirflowException
        return hook

    given = {"login": "me", "password": "p@ss +/%41", "host": "db", "port": None, "schema": "bank"}
    given |= {"conn_type": kind, "extra_dejson": {}, "get_hook": get_hook} | fields
    return parse_url(connection_urls.url_of(SimpleNamespace(**given)))


@pytest.fixture
def airflow_home(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))


@pytest.mark.slow
def test_a_connection_keeps_its_tls_its_socket_its_token_and_its_extras(airflow_home):
    url = url_of("mysql", extra_dejson={"ssl": '{"ca": "/ca.pem"}', "cursor": "dictcursor"})
    assert (url.password, url.query) == (
        "p@ss +/%41",
        {"ssl_ca": "/ca.pem", "ssl_mode": "VERIFY_CA"},
    )
    url = url_of("postgres", host="/run/postgresql", extra_dejson={"sslmode": "require"})
    assert (url.host, url.query) == (None, {"host": "/run/postgresql", "sslmode": "require"})
    signer = SimpleNamespace(get_iam_token=lambda _: ("role", "token", 5439))
    url = url_of("postgres", signer, extra_dejson={"iam": True})
    assert (url.username, url.password, url.port, url.query) == ("role", "token", 5439, {})
    provider = SimpleNamespace(get_uri=lambda: "oracle://me:p@ss +/%41@db:1521?service_name=crm")
    url = url_of("oracle", provider)
    assert (url.password, url.port, url.query) == ("p@ss +/%41", 1521, {"service_name": "crm"})
    assert url_of("trino", extra_dejson={"http_scheme": "https"}).query == {"http_scheme": "https"}
