"""`churn airflow`, used through Chromium as a person would."""

import os
import signal

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from tests.support.airflow import local_airflow, wait_for
from tests.support.workspace import bank

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("airflow")]


def test_a_person_logs_in_triggers_a_run_and_approves_a_model(empty, page):
    empty.load(bank())
    empty.init()
    empty.set("gate", approval=True)
    with local_airflow(empty.folder) as (process, api):
        family = psutil.Process(process.pid).children(recursive=True)
        sockets = [s for child in family for s in child.net_connections() if s.status == "LISTEN"]
        assert {listening.laddr.ip for listening in sockets} == {"127.0.0.1"}

        # Training is unpaused first here, and second in the cluster's test.
        api.pause("churn_training", False)
        idle = api.ended(wait_for(lambda: api.runs("churn_training"), "a training run")[0])
        assert (idle["state"], api.states(idle)["plan"]) == ("success", "skipped")
        api.pause("churn_scoring", False)
        wait_for(
            lambda: api.call("GET", "dags/~/dagRuns/~/hitlDetails")["hitl_details"], "a question"
        )
        assert empty.at_risk().empty

        page.goto(api.url)
        page.locator("input[name=username]").fill("admin")
        page.locator("input[name=password]").fill(api.password)
        page.locator("button[type=submit]").click()
        page.wait_for_url(lambda url: "login" not in url)
        asking = api.runs("churn_approval")[-1]["dag_run_id"]
        page.goto(f"{api.url}/dags/churn_approval/runs/{asking}/tasks/approval/required_actions")
        expect(page.get_by_text("has passed the gate, with recall")).to_be_visible(timeout=60_000)
        page.get_by_role("button", name="Approve").click()
        wait_for(lambda: len(empty.at_risk()), "the first list")
        api.settle()

        before = empty.at_risk().run_id[0]
        page.goto(f"{api.url}/dags/churn_scoring")
        page.get_by_test_id("trigger-dag-button").click()
        expect(page.get_by_text("As-of date", exact=True)).to_be_visible(timeout=60_000)
        for field in ("Force retraining", "Dry run"):
            expect(page.get_by_role("checkbox", name=field)).not_to_be_checked()
        page.get_by_test_id("trigger-dag-submit").click()
        page.wait_for_url("**/runs/manual__*")
        header = page.get_by_test_id("header-card")
        expect(header.get_by_test_id("state-badge").first).to_have_text("Success", timeout=180_000)
        assert empty.at_risk().run_id[0] != before
        page.get_by_role("link", name="Churn", exact=True).click()
        expect(page.frame_locator("iframe").get_by_text("The list is fresh")).to_be_visible(
            timeout=60_000
        )
        assert (
            httpx.get(f"{api.url}/churn/churn_scoring/report", trust_env=False).status_code == 401
        )
        assert api.ended(api.runs("churn_performance")[0])["state"] == "success"
        if picture := os.environ.get("SCREENSHOT"):
            page.goto(
                f"{api.url}/dags/churn_scoring/runs/{api.runs('churn_scoring')[-1]['dag_run_id']}"
            )
            page.wait_for_timeout(4000)
            page.screenshot(path=picture)

        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert [
            child for child in family if child.is_running() and child.status() != "zombie"
        ] == []
