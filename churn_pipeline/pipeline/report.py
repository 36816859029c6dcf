"""Gathering what the report shows."""

from contextlib import suppress

from churn_pipeline.campaign.impact import stored_impact
from churn_pipeline.campaign.summary import SUMMARY, SUMMARY_FILE
from churn_pipeline.connections.folders import Place, write_text
from churn_pipeline.delivery.report_page import report_page
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.summary import REPORT_FILE
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.status import read_status
from churn_pipeline.store.database import now
from churn_pipeline.store.runs import last_of_each_day

_SHOWN_CUSTOMERS = 15
_POOLED_LISTS = 4


def write_report(context: Context) -> Place:
    status, realised = read_status(context), context.outcomes.overall()
    summary, top = None, []
    if live := status.list_run:
        with suppress(FileNotFoundError):
            stored = context.scores(live).folder / SUMMARY_FILE
            summary = SUMMARY.validate_json(stored.read_bytes())
        with suppress(ChurnError):  # the run has reported that; the page must still say it failed
            top = context.outreach.top(_SHOWN_CUSTOMERS)
    by_segment = []
    if realised:
        days, horizon = [realised[-1].as_of], context.settings.source.churn_horizon
        for found in reversed(realised):  # lists whose horizons overlap would share their leavers
            if horizon.after(found.as_of) <= days[-1] and len(days) < _POOLED_LISTS:
                days.append(found.as_of)
        by_segment = [row for row in context.outcomes.by_segment(days[-1]) if row.as_of in days]
    elif status.champion:
        with suppress(FileNotFoundError, ValueError):  # a damaged card has an alert of its own
            by_segment = context.models.card(status.champion.model_version).by_segment
    page = report_page(
        settings=context.settings,
        written_at=now().astimezone(context.settings.schedule.timezone),
        status=status,
        summary=summary,
        top=top,
        lists=[*last_of_each_day(context.runs.lists()).values()],
        realised=realised,
        by_segment=by_segment,
        models=context.registry.all(),
        impact=stored_impact(context),
    )
    write_text(context.reports / REPORT_FILE, page)
    return context.reports / REPORT_FILE
