"""
### Score customers and publish the at-risk list

Runs on its schedule, and whenever the champion changes. If any task fails, **the CRM keeps the
last good list** and one alert is sent.

- **`validate` is red:** the data is broken, and its log names the columns. Repair the source and
  trigger a new run; if the change is real, trigger the operations DAG with `accept`.
- **Scoring is skipped:** there is no champion yet. Unpause the training DAG; a list follows.

Any task is safe to clear. A backfill replays stored snapshots, and never replaces a newer list.
"""

from typing import Any

from airflow.sdk import DAG, Param, get_current_context, task

from churn_pipeline.airflow.workspace import Workspace, failure_message, skip_unless


def scoring_dag(workspace: Workspace) -> DAG:
    shards = workspace.settings.airflow.shards

    def origin(context: Any) -> str:
        return f"{context['ti'].dag_id}/{context['run_id']}"

    def as_of(context: Any) -> str | None:
        run = context["dag_run"]
        if run.run_type == "backfill":
            return str(run.run_after.astimezone(workspace.settings.schedule.timezone).date())
        return context["params"]["as_of"] or None

    def close(context: Any) -> None:
        is_nightly = not (as_of(context) or context["params"]["dry_run"])
        workspace.report("fail", failure_message(context), is_nightly, origin=origin(context))

    @task(on_failure_callback=close)
    def extract() -> str:
        """Read the source, in one statement, into a Parquet snapshot."""
        context = get_current_context()
        dry_run = context["params"]["dry_run"]
        return str(
            workspace("extract", origin=origin(context), as_of=as_of(context), dry_run=dry_run)
        )

    @task(on_failure_callback=close)
    def check_shard(run: str, shard: int) -> Any:
        """Run Great Expectations over one shard's rows."""
        return workspace("screen_shard", run_id=run, shard=shard, shards=shards)

    @task(on_failure_callback=close)
    def validate(run: str, screenings: Any = ()) -> str:
        """Check the snapshot with Great Expectations. Broken data fails, and is not retried."""
        workspace("validate", run_id=run, screenings=[*screenings])
        return run

    @task(on_failure_callback=close)
    def drift(run: str) -> bool:
        """Compare today's customers with those at training, and decide whether to retrain."""
        retrain = get_current_context()["params"]["force_retraining"]
        return bool(workspace("drift", run_id=run, retrain=retrain))

    @task(outlets=[workspace.asset("retraining_due")])
    def request_training(is_due: bool) -> None:
        """Wake the training DAG, if retraining is due. Scoring does not wait for it."""
        skip_unless(is_due, "No retraining is due.")

    @task(on_failure_callback=close)
    def score(run: str) -> str:
        """Score every current customer with the champion, and draw up the list."""
        skip_unless(workspace("score", run_id=run), "Waiting for a champion.")
        return run

    @task(on_failure_callback=close)
    def choose_model(run: str) -> str:
        """Name the champion, so that every shard scores with the same one."""
        skip_unless(version := workspace("choose_model", run_id=run), "Waiting for a champion.")
        return str(version)

    @task(on_failure_callback=close)
    def score_shard(run: str, version: str, shard: int) -> None:
        """Score one shard's customers, and load their scores where the CRM does not look yet."""
        workspace("score_shard", run_id=run, version=version, shard=shard, shards=shards)

    @task(on_failure_callback=close, outlets=[workspace.asset("list_published")])
    def publish(run: str) -> None:
        """Switch the CRM's views to the new list. Ends as skipped if they stay as they were."""
        skip_unless(workspace("publish", run_id=run), "The CRM's list is unchanged.")

    with DAG(
        **workspace.dag_options("scoring"),
        description="Extract, validate, score and publish the at-risk list",
        doc_md=__doc__,
        schedule=workspace.schedule(workspace.settings.schedule.scoring, "scoring_due"),
        params=_form(),
    ) as dag:
        run: Any = extract()
        if shards == 1:
            run = validate(run)
            scoring: Any = score(run)
            publish(scoring)
        else:
            run = validate(run, check_shard.partial(run=run).expand(shard=[*range(shards)]))
            scoring = choose_model(run)
            scored = score_shard.partial(run=run, version=scoring).expand(shard=[*range(shards)])
            scored >> publish(run)
        is_due: Any = drift(run)
        request_training(is_due)
        is_due >> scoring
    return dag


def _form() -> dict[str, Param]:
    return {
        "as_of": Param(
            None,
            type=["null", "string"],
            format="date",
            title="As-of date",
            description="Empty for today. A past date replays that day's snapshot.",
        ),
        "force_retraining": Param(
            False, type="boolean", title="Force retraining", description="The gate still applies."
        ),
        "dry_run": Param(
            False, type="boolean", title="Dry run", description="Check and score; publish nothing."
        ),
    }
