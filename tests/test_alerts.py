import pytest

from tests.conftest import on_postgres
from tests.support.servers import free_port, webhook_server
from tests.support.workspace import bank


def test_a_blocked_run_reaches_the_webhook_once(live, webhook):
    live.load(bank().assign(Age=-5))
    live.churn("run", expect=1, env={"CHURN_ALERT_URLS": webhook.url})
    live.load(bank())
    live.churn("run", env={"CHURN_ALERT_URLS": webhook.url})
    (message,) = webhook.received
    assert (message["title"], message["type"]) == ("churn (customers): blocked", "failure")
    assert (
        "Age: must not hold impossible values (4,000 of 4,000 rows are below 0"
        in message["message"]
    )
    assert live.alerts().delivered_at.notna().all()


@pytest.mark.parametrize("status", [500, None], ids=["answers 500", "hangs"])
def test_an_address_that_failed_gets_the_alert_later_and_the_others_not_again(
    live, webhook, status
):
    with webhook_server() as flaky:
        env = {"CHURN_ALERT_URLS": f"{webhook.url}, {flaky.url}"}
        flaky.status = status
        live.load(bank().assign(Age=-5))
        said = live.churn("run", expect=1, env=env)
        assert "did not answer" in said
        assert "/hook" not in said
        assert live.alerts().delivered_at.isna().all()
        flaky.status = 200
        live.load(bank())
        live.churn("run", env=env)
        assert (len(webhook.received), len(flaky.received)) == (1, 1)
    assert live.alerts().delivered_at.notna().all()


def test_an_unreachable_database_still_alerts_and_keeps_its_password(live, webhook):
    url = f"postgresql://user:MARKER@127.0.0.1:{free_port()}/bank"
    said = live.churn(
        "run", expect=1, env={"CHURN_ALERT_URLS": webhook.url, "CHURN_DATABASE_URL": url}
    )
    (message,) = webhook.received
    assert "Connection refused" in message["message"]
    assert "MARKER" not in said + message["message"]


@on_postgres
def test_a_database_error_that_quotes_a_row_is_not_repeated(live):
    live.load(bank().assign(Surname=["7"] * 3999 + ["MARKER, connection failed"]), "raw")
    columns = ", ".join(f'"{name}"' for name in bank().columns if name != "Age")
    live.sql(
        "drop table customers",
        f'create view customers as select {columns}, "Surname"::int "Age" from raw',
    )
    said = live.churn("run", expect=1)
    assert "Database postgresql://" in said
    assert "MARKER" not in said + live.alerts().message[0]
    assert live.statuses() == ["published", "failed"]
