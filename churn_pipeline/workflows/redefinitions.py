"""Importing the changes of meaning that release 0.1.0 kept under the suite's `meta`.

Its `init --force` wiped them there, but its model cards repeat them.
"""

from contextlib import suppress
from datetime import datetime

from churn_pipeline.checks.suite_files import SuiteFiles
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.modeling.model_store import ModelStore
from churn_pipeline.store.store import Store

NOTES = "redefined"


def import_redefinitions(store: Store, suites: SuiteFiles, files: ModelStore) -> None:
    ledger, decisions = store.decisions.ledger(), store.decisions
    notes: list[tuple[str, str]] = []
    with suppress(UsageError):  # whatever needs the suite says that it is missing
        notes += suites.main()["meta"].get(NOTES, {}).items()
    statements = []
    if ledger.of(DecisionKind.UPGRADED) and not ledger.of(DecisionKind.IMPORTED):
        for record in store.registry.all():
            with suppress(FileNotFoundError, ValueError):
                features = files.card(record.model_version).definition.features.items()
                notes += [
                    (n, kind.partition(" since ")[2]) for n, kind in features if " since " in kind
                ]
                statements = [decisions.new(DecisionKind.IMPORTED, by="the upgrade")]

    known = {(made.subject, made.detail) for made in ledger.of(DecisionKind.REDEFINED)}
    for name, written in notes:
        moment = datetime.fromisoformat(written)
        if (name, str(moment)) in known:
            continue
        known.add((name, str(moment)))
        if last := next(
            (run for run in store.runs.observations() if run.started_at < moment), None
        ):
            statements.append(
                decisions.new(
                    DecisionKind.REDEFINED,
                    name,
                    moment,
                    since=last.data_date,
                    after_run=last.run_number,
                )
            )
    if statements:
        decisions.add(*statements)
