"""`churn check`, for monitors outside Airflow."""

from contextlib import suppress

from churn_pipeline.checks.inspection import Inspection
from churn_pipeline.connections.folders import PARTIAL, remove_file, scratch_folder, write_text
from churn_pipeline.delivery.notifications import check_urls
from churn_pipeline.delivery.status import Status, read_status
from churn_pipeline.domain.errors import BlockedError, ChurnError, DeletionDeniedError, UsageError
from churn_pipeline.history.source_tables import source_tables
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.crm_rows import require_crm_tables


def check_health(workspace: Workspace, *, quick: bool = False) -> Status:
    """Raise if the next run would fail, or the list is stale. `quick` reads none of the rows."""
    settings, models = workspace.settings, workspace.models()
    check_urls(workspace.alert_urls)
    workspace.publishers.require_us()
    workspace.store.forgotten.require_key()
    workspace.suites.expectations()
    for table, _, columns in source_tables(workspace.source, settings):
        table.require_table()
        if missing := ", ".join(name for name in columns if name not in table.columns):
            raise UsageError(f"The source has no {missing}. Restore it, or edit churn.toml.")
    _require_room_to_write(workspace)
    status = read_status(models, workspace.today())
    if champion := models.champion_name():
        models.open(champion)
    if status.list_age_hours is None:
        raise ChurnError("No list has been published yet. Run `churn run`.")
    if not quick:
        _require_sound_data(workspace)
    if status.list_is_stale:
        raise ChurnError(
            f"The list is stale: its data is {status.list_age_hours:.0f} hours old, and "
            f"list.stale_after_hours is {settings.at_risk.stale_after_hours:g}. "
            "Check the scheduler, and `churn status`."
        )
    return status


def _require_room_to_write(workspace: Workspace) -> None:
    workspace.store.tables.require_write_access()
    require_crm_tables(workspace.store.tables)
    workspace.store.outreach.top(1)  # which goes through the CRM's tables and the view
    for folder in (workspace.archive.snapshots, workspace.reports):
        write_text(probe := folder / f"check{PARTIAL}", "")
        with suppress(DeletionDeniedError):  # which has its own alert, and fails no run
            remove_file(probe)


def _require_sound_data(workspace: Workspace) -> None:
    """Check the source as a run would, but with no lock, so that no run is ever held up."""
    archive = workspace.archive
    with scratch_folder(workspace.folder) as scratch:
        snapshot = workspace.read_source(
            workspace.today(), scratch, next(archive.validated(), None)
        )
        findings = workspace.despite_damage(
            lambda: Inspection(archive, workspace.suites, archive.history(snapshot)).findings()
        )
    if critical := [f"- {finding}" for finding in findings if finding.critical]:
        raise BlockedError("\n".join(["The next run would be blocked.", *critical]))
    snapshot.require_current_customers()
