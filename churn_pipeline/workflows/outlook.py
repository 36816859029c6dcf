"""What the campaign has done, and what it could earn."""

from churn_pipeline.campaign.impact import Impact
from churn_pipeline.campaign.listing import candidates_of
from churn_pipeline.campaign.profit import ProfitCurve, profit_curve
from churn_pipeline.delivery.report import refresh_impact
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.history.archive import Archive
from churn_pipeline.pipeline.workspace import Workspace


def impact(workspace: Workspace) -> Impact:
    snapshot = workspace.archive.latest()
    if snapshot is None:
        raise ChurnError("No data has been validated yet. Run `churn run`.")
    return refresh_impact(workspace.archive, workspace.labels(snapshot).history, workspace.reports)


def profit(archive: Archive, contact_cost: float | None, save_rate: float | None) -> ProfitCurve:
    rules, live = archive.settings.at_risk, archive.store.runs.live()
    contact_cost = rules.contact_cost if contact_cost is None else contact_cost
    save_rate = save_rate or rules.save_rate
    if contact_cost is None or save_rate is None:
        raise UsageError(
            "Give --contact-cost and --save-rate, or set both under [list] in churn.toml."
        )
    if live is None or live.value_at_risk is None:
        raise UsageError(
            "Profit needs each customer's worth. Set value under [list] in churn.toml to its "
            "column, and run `churn run`."
        )
    everyone = candidates_of(archive, live)
    return profit_curve(everyone, live.listed or 0, live.value_at_risk, contact_cost, save_rate)
