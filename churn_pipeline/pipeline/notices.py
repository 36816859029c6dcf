"""Warnings that stay open for as long as their cause lasts."""

import logging

from churn_pipeline.domain.alerts import AlertKind
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.finding import BACK_AS_BEFORE, Finding
from churn_pipeline.features.labels import Labels
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.tonight import CREDIBLE_AFTER, Tonight
from churn_pipeline.modeling.versions import Models, Version
from churn_pipeline.store.crm_rows import unlike_ids, unreadable_rows
from churn_pipeline.store.runs import Run
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)


def report_on_source(archive: Archive, tonight: Tonight, run: Run) -> None:
    alerts, changed_on = archive.store.alerts, tonight.history.snapshot.manifest.changed_on
    stale, patience = {}, archive.patience(run.as_of)
    if changed_on and (run.as_of - changed_on).days > patience:
        stale[""] = (
            f"The source has not changed since {changed_on}, and should within {patience} days. "
            "Lists go on from that day's data, and nobody counts as having left. Check the job "
            "that fills it, or set source.changes_every_days."
        )
        log.warning(stale[""])
    alerts.hold(AlertKind.SOURCE_STALE, stale, run.run_id)
    retracted = archive.store.decisions.ledger().of(DecisionKind.RETRACTED)
    answered = max((made.after_run for made in retracted), default=0)
    advice = {
        earlier.run_id: str(Finding(**finding))
        for earlier in archive.store.runs.observations(validated=True)
        if earlier.run_number > answered and run.as_of - earlier.as_of < CREDIBLE_AFTER
        for finding in earlier.findings or ()
        if finding["rule"] == BACK_AS_BEFORE
    }
    alerts.hold(AlertKind.RETRACTION_ADVISED, advice, run.run_id)


def report_on_crm_rows(store: Store, snapshot: Snapshot, run: Run) -> None:
    messages = unreadable_rows(store.tables, run.as_of)
    if snapshot.manifest.parts:
        messages |= unlike_ids(store.tables, snapshot.part(0, [snapshot.manifest.id])[0][:20_000])
    for message in messages.values():
        log.warning(message)
    if run.kind.observes:
        store.alerts.hold(AlertKind.CRM_ROWS, messages, run.run_id)


def report_on_champion(store: Store, champion: Version | None, run_id: str | None) -> None:
    messages = {}
    if champion and (better := [r for r in champion.card.baselines if r.is_clearly_better]):
        messages[champion.name] = (
            f"{champion.name} is clearly worse than {better[0]}, and serves for want of a better "
            "model. Look at the columns and the recipe, with `churn profile` and `churn compare`."
        )
    for message in messages.values():
        log.warning(message)
    store.alerts.hold(AlertKind.WEAK_MODEL, messages, run_id)


def report_on_history(archive: Archive, models: Models, labels: Labels, run: Run) -> None:
    notices = {
        f"too new: {name}": f"{name} is too new to learn from: no date whose horizon has passed "
        f"has it, with the meaning that it has now. Models will use it from about {day}."
        for name, day in labels.too_new.items()
    }
    if not labels.from_history and models.has_learned_from_history():
        fallback = "days idle" if labels.idle_since else "the table's own leavers"
        notices["fallback"] = (
            f"The stored history no longer suffices: {labels.shortfall()}. Models fall back to "
            f"{fallback} until about {labels.expected_on()[0]}, so scores rank "
            "customers but may not be chances within the horizon. If the horizon was edited or "
            "snapshots/ was lost, putting it back restores the earlier champion."
        )
    if damaged := archive.damaged():
        notices["damaged"] = (
            f"History does without {', '.join(damaged)} in {archive.snapshots}, where a file is "
            "damaged or gone. Restore that folder from a backup, or delete it."
        )
    for notice in notices.values():
        log.warning(notice)
    if run.kind.observes:
        archive.store.alerts.hold(AlertKind.HISTORY, notices, run.run_id)
