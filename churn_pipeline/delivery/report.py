"""Gathering what the report shows."""

from contextlib import suppress
from datetime import date

from churn_pipeline.campaign.impact import IMPACT, Impact, measure_impact
from churn_pipeline.campaign.realised import realised
from churn_pipeline.campaign.scores import StoredScores
from churn_pipeline.campaign.summary import SUMMARY, SUMMARY_FILE
from churn_pipeline.connections.folders import Place, write_bytes, write_text
from churn_pipeline.delivery.report_page import report_page
from churn_pipeline.delivery.status import read_status
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.settings import REPORT_FILE
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.protocol import History
from churn_pipeline.modeling.versions import Models
from churn_pipeline.store.database import now
from churn_pipeline.store.runs import last_of_each_day

IMPACT_FILE = "impact.json"
_SHOWN_CUSTOMERS = 15
_POOLED_LISTS = 4


def refresh_impact(archive: Archive, history: History, reports: Place) -> Impact:
    """Measure impact, which reads the whole history, and keep it for the reports that follow."""
    found = measure_impact(archive.settings, archive.store.outreach, history)
    write_bytes(reports / IMPACT_FILE, IMPACT.dump_json(found))
    return found


def write_report(archive: Archive, models: Models, reports: Place, today: date) -> Place:
    store, settings = archive.store, archive.settings
    status, measured = read_status(models, today), realised(store.tables)
    summary, top = None, []
    if live := status.list_run:
        with suppress(FileNotFoundError, ValueError):
            stored = StoredScores.of(archive.snapshots, live).folder / SUMMARY_FILE
            summary = SUMMARY.validate_json(stored.read_bytes())
        with suppress(ChurnError):  # the run has reported that; the page must still say it failed
            top = store.outreach.top(_SHOWN_CUSTOMERS)
    by_segment, card = [], None
    with suppress(FileNotFoundError, ValueError):  # a damaged card has an alert of its own
        card = models.files.card(status.champion.model_version) if status.champion else None
    if measured:
        days, horizon = [measured[-1].as_of], settings.source.churn_horizon
        for found in reversed(measured):  # lists whose horizons overlap would share their leavers
            if horizon.after(found.as_of) <= days[-1] and len(days) < _POOLED_LISTS:
                days.append(found.as_of)
        by_segment = [row for day in days[::-1] for row in realised(store.tables, as_of=day)]
    elif card:
        by_segment = card.by_segment
    try:
        impact: Impact | None = IMPACT.validate_json((reports / IMPACT_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        labels = models.labels if measured else None
        impact = refresh_impact(archive, labels.history, reports) if labels else None
    page = report_page(
        settings=settings,
        written_at=now().astimezone(settings.schedule.timezone),
        status=status,
        summary=summary,
        top=top,
        lists=[*last_of_each_day(store.runs.find(went_live=True, is_retracted=False)).values()],
        realised=measured,
        by_segment=by_segment,
        models=store.registry.all(),
        impact=impact,
        card=card,
        spend=models.labels.history.snapshot.manifest.spend_check if models.labels else None,
    )
    write_text(reports / REPORT_FILE, page)
    return reports / REPORT_FILE
