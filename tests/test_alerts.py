import pytest

from churn_pipeline.delivery.alerting import deliver_alerts
from churn_pipeline.domain.alerts import Alert, AlertKind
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


def deliver(workspace, url, *alerts):
    with workspace.open() as opened:
        for number, (kind, message) in enumerate(alerts):
            opened.store.alerts.add(Alert(kind, message, str(number)), "one run")
        deliver_alerts(opened.store, [url], "bank")


def test_alerts_are_shared_out_and_cut_to_fit_their_channel(live, webhook, monkeypatch):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", 2000)
    webhook.refuses = lambda body: len(body["title"] + body["message"]) > 2000
    lengths = {"a": 900, "b": 900, "c": 900, "d": 5000}
    deliver(live, webhook.url, *((AlertKind.DRIFT, text * n) for text, n in lengths.items()))
    first, second, third = (body["message"] for body in webhook.received)
    assert (first.split(), second) == (["a" * 900, "b" * 900], "c" * 900)
    assert third.endswith("d… (`churn status` has the rest)")
    assert live.alerts().delivered_at.notna().all()


def test_an_alert_that_is_refused_slowly_holds_up_no_other(live, webhook, monkeypatch):
    monkeypatch.setattr("churn_pipeline.delivery.alerting.PATIENCE_SECONDS", 0)
    webhook.refuses = lambda body: "spam" in body["message"]
    deliver(live, webhook.url, (AlertKind.DRIFT, "mild"), (AlertKind.FAILED, "spam"))
    assert [body["message"] for body in webhook.received] == ["mild"]


def test_an_alert_that_is_refused_holds_up_no_other(live, webhook):
    webhook.refuses = lambda body: "spam" in body["message"]
    alerts = (AlertKind.DRIFT, "spam"), (AlertKind.DRIFT, "mild"), (AlertKind.FAILED, "urgent")
    deliver(live, webhook.url, *alerts)
    assert [body["message"] for body in webhook.received] == ["urgent", "mild"]
    assert live.alerts().delivered_at.notna().tolist() == [False, True, True]


@pytest.mark.slow
def test_a_worker_that_should_have_had_a_gpu_says_why_it_had_none(live, monkeypatch):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "all")
    live.churn("run", "--retrain")
    if live.card("v2")["device"] == "cpu":
        (message,) = live.alerts().query("kind == 'no_gpu'").message
        assert "TensorFlow says: " in message
        assert "cuda" in message.lower()
    else:
        assert live.alerts().empty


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
