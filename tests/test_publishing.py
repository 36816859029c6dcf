import threading
import time
import uuid

import pandas as pd
import pytest

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.pipeline.publish import publish_run
from churn_pipeline.pipeline.steps import Handover, scorer_for
from churn_pipeline.workflows.cycle import run_cycle
from tests.conftest import on_all, on_postgres
from tests.support.steps import take
from tests.support.workspace import LISTED, SCORED, Workspace, bank, changed_bank, day


def scored_run(opened):
    return take(opened, "extract", "validate", "score").run_id


def publish(opened, run_id):
    return publish_run(opened.store, run_id, opened.today())


@on_all
def test_a_polling_reader_only_ever_sees_one_whole_list(live):
    seen, stop = [], threading.Event()
    probe = """select (select count(*) from churn_at_risk), (select count(*) from churn_scores),
        (select max(run_id) from churn_at_risk), (select min(run_id) from churn_scores)"""

    def poll():
        with live.connect() as connection:
            while not stop.wait(0.005):
                seen.append(tuple(connection.exec_driver_sql(probe).one()))
                connection.rollback()

    reader = threading.Thread(target=poll)
    reader.start()
    for _ in range(3):
        live.churn("run")
    assert reader.is_alive()
    stop.set()
    reader.join()
    assert {(listed, scored, a == b) for listed, scored, a, b in seen} == {(LISTED, SCORED, True)}
    assert len({row[2] for row in seen}) >= 3
    assert len(live.sql("select distinct run_number from churn_score_rows")) == 2


@on_all
def test_a_run_that_has_lost_rows_shows_nothing_and_can_be_retried(live):
    before = live.scores()
    with live.open() as opened:
        run_id = scored_run(opened)
        opened.store.publisher.list.discard(opened.store.runs.get(run_id).run_number)
        with pytest.raises(ChurnError, match="has lost some of its rows"):
            publish(opened, run_id)
        assert live.scores().equals(before)
        assert len(live.sql("select * from churn_at_risk_history")) == LISTED
        take(opened, "score", run_id=run_id)
        assert publish(opened, run_id)
        assert publish(opened, run_id)
    assert live.scores().run_id.tolist() == [run_id] * len(before)


@on_all
def test_an_overtaken_run_does_not_replace_the_newer_list(live):
    with live.open() as opened:
        slow = scored_run(opened)
        newer = run_cycle(opened)
        assert not publish(opened, slow)
    assert set(live.at_risk().run_id) == {newer}


def test_a_past_date_uses_its_own_snapshot_or_refuses_and_never_goes_live(live):
    assert "No validated snapshot" in live.churn("run", "--as-of", day(-1), expect=2)
    first = live.at_risk()
    live.load(changed_bank(8))
    with live.open(today=lambda: day(1)) as opened:
        newer = run_cycle(opened)
        replay = run_cycle(opened, as_of=day(0))
    assert set(live.at_risk().run_id) == {newer}
    history = live.sql(
        f"select * from churn_at_risk_history where run_id = '{replay}' order by rank"
    )
    assert history.customer_id.tolist() == first.customer_id.tolist()


def test_an_unvalidated_snapshot_is_never_scored(live):
    with live.open() as opened:
        handed = take(opened, "extract")
        with pytest.raises(ChurnError, match="has not passed validation"):
            take(opened, "score", handed=handed)


@on_all
def test_a_suppression_holds_at_once_and_the_next_list_is_refilled(live):
    first, second = live.at_risk().customer_id[:2]
    live.sql(
        f"insert into churn_suppressions values ({first}, null, 'opted out')",
        f"insert into churn_suppressions values ({second}, '2020-01-01', 'long over')",
    )
    assert live.at_risk().customer_id[0] == second
    live.churn("run")
    at_risk = live.at_risk()
    assert (len(at_risk), at_risk.customer_id[0], at_risk["rank"][0]) == (LISTED, second, 1)


def test_a_suppression_with_an_unreadable_date_holds_for_ever(live):
    first = live.at_risk().customer_id[0]
    live.sql(f"insert into churn_suppressions values ({first}, '01/03/2099', 'opted out')")
    assert first not in set(live.at_risk().customer_id)


@on_postgres
def test_grants_and_views_survive_and_a_long_read_stalls_nothing(live):
    role = f"crm_{uuid.uuid4().hex}"
    live.sql(f"create role {role}", f"grant select on churn_at_risk to {role}")
    live.sql("create view calls as select customer_id from churn_at_risk")
    with live.connect() as slow_reader:
        slow_reader.exec_driver_sql("select count(*) from churn_scores")
        for _ in range(3):
            live.churn("run")
        assert len(live.scores()) == SCORED
    live.churn("run")
    assert len(live.sql(f"set role {role}", "select * from churn_at_risk")) == LISTED
    assert len(live.sql("select * from calls")) == LISTED
    assert len(live.sql("select * from pg_tables where tablename ~ '^churn_score_rows_'")) == 2


@on_all
def test_a_users_own_table_is_never_overwritten(empty):
    empty.load(bank())
    empty.sql("create table churn_scores as select 1 as mine")
    empty.init()
    assert "already has churn_scores" in empty.churn("run", expect=2)
    assert empty.sql("select * from churn_scores").mine.tolist() == [1]


@on_all
def test_the_pipeline_creates_only_prefixed_tables(live):
    import sqlalchemy as sa

    with live.connect() as connection:
        inspector = sa.inspect(connection)
        names = set(inspector.get_table_names() + inspector.get_view_names())
    assert "churn_alembic_version" in names
    assert {name for name in names if not name.startswith("churn_")} == {"customers"}


@on_postgres
def test_two_workspaces_share_a_database_under_their_own_prefixes(live, tmp_path):
    other, before = Workspace(tmp_path / "other", live.url), live.at_risk()
    other.load(bank(seed=9), "spain")
    other.init("--table", "spain")
    assert "belong to another workspace" in other.churn("run", expect=2)
    other.set("output", prefix="spain_")
    other.churn("run")
    assert len(other.sql("select * from spain_at_risk")) > 600
    assert live.at_risk().equals(before)


@on_postgres
def test_a_read_only_source_with_a_password_publishes_elsewhere(live):
    role = f"reader_{uuid.uuid4().hex}"
    live.sql(
        f"create role {role} login password 'p@ss w/rd'", f"grant select on customers to {role}"
    )
    url = live.url.replace("postgres@", f"{role}:p%40ss%20w%2Frd@")
    live.url, admin = url, live.url
    assert "password was not saved" in live.init("--force", "--yes")
    assert "p%40ss" not in (live.folder / "churn.toml").read_text()
    assert "CHURN_DATABASE_URL" in live.churn("run", expect=2)
    env = {"CHURN_DATABASE_URL": url, "CHURN_OUTPUT_URL": "sqlite:///out.db"}
    live.churn("claim", "--yes", env=env)
    live.churn("run", env=env)
    assert len(Workspace(live.folder, "sqlite:///out.db").at_risk()) == LISTED
    assert Workspace(live.folder, admin).statuses() == ["published"]


@on_all
def test_only_one_run_at_a_time_and_a_dead_one_is_marked_failed(live):
    with live.open() as opened:
        take(opened, "extract", origin="cli")
        with opened.store.tables.lock("run", wait_seconds=0, busy=""):
            assert "under way" in live.churn("run", expect=1)
    time.sleep(0.1)  # PostgreSQL frees a lock a moment after its session closes
    live.churn("run")
    assert live.statuses() == ["published", "failed", "published"]
    assert live.alerts().kind.tolist() == ["failed"]


@on_all
@pytest.mark.parametrize(
    "ids",
    [[2**53 + n for n in range(4000)], ["007", "7", " 7", 'a"b,\n', *map(str, range(10, 4006))]],
    ids=["long", "text"],
)
def test_ids_keep_their_exact_value(empty, ids):
    frame = bank().assign(CustomerId=ids)
    frame.loc[:3, "Exited"] = 0
    empty.load(frame)
    empty.init()
    empty.churn("run")
    assert set(empty.scores().customer_id) == set(frame.query("Exited == 0").CustomerId)


@on_postgres
def test_a_query_with_awkward_names_and_types_gives_a_list(empty):
    empty.load(bank().rename(columns={"Geography": "Страна %"}).replace({"Germany": "NA"}), "raw")
    query = """
        select md5("CustomerId"::text)::uuid as "Customer Id", "Age"::numeric as "order",
            "Страна %", "Balance"::numeric::money as "a:b", "NumOfProducts"::smallint as "n""q",
            case when "Tenure" = 0 then 'NaN'::float else "CreditScore" end as score,
            timestamptz '2026-01-01 00:00+02' - "Tenure" * interval '1 year' as joined,
            "IsActiveMember" = 1 as active, "Exited" = 1 as gone
        from raw where "Surname" not like '%:x' -- all of them
    """
    said = empty.init("--query", query, id="Customer Id", label="gone")
    assert 'Numbers order, a:b, n"q, score Categories Страна % Booleans active Dates joined' in said
    empty.churn("run")
    at_risk = empty.at_risk()
    assert isinstance(at_risk.customer_id[0], uuid.UUID)
    assert pd.concat([at_risk.reason_1, at_risk.reason_2]).str.startswith("Страна %: NA,").any()
    empty.churn("run", on=day(1))
    assert empty.at_risk().is_new.mean() < 0.05


def test_a_scoring_that_is_repeated_too_late_leaves_the_live_list_alone(live):
    before = live.at_risk()
    with live.open() as opened, pytest.raises(ChurnError, match="published meanwhile"):
        scorer_for(opened, Handover(origin="", run_id=before.run_id[0], version="v1")).draft()
    assert live.at_risk().equals(before)


def test_scores_of_another_model_are_never_published(live):
    with live.open() as opened:
        run_id = scored_run(opened)
        live.sql("update churn_loads set model_version = 'v0' where target = 'score_rows'")
        with pytest.raises(ChurnError, match="has lost some of its rows"):
            publish(opened, run_id)
