"""Reading a table, and writing a workspace for it."""

import logging
from pathlib import Path
from secrets import token_hex

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.checks.suite import Suite, build_suite, usual_size
from churn_pipeline.checks.suite_files import SuiteFiles
from churn_pipeline.checks.swaps import shapes
from churn_pipeline.connections.databases import Database, parse_url
from churn_pipeline.connections.folders import scratch_folder
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.schema import KIND_GROUPS
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.dated import DatedRows
from churn_pipeline.history.extraction import take_snapshot
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.timeline import dated_timeline
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.workflows.settings_template import render_settings
from churn_pipeline.workflows.survey import (
    InitOptions,
    Survey,
    survey_sample,
    survey_snapshot,
)
from churn_pipeline.workflows.workspace import SETTINGS_FILE, SUITES_FOLDER, read_settings

log = logging.getLogger(__name__)

_GIT_IGNORE = [
    "/snapshots/",
    "/models/",
    "/reports/",
    "/exports/",
    "/.scratch-*/",
    "/forget.key",
    "/.airflow/",
    "*.db",
    "*.db-*",
    ".*-locks/",
]


def initialise(folder: Path, options: InitOptions) -> Settings:
    if (folder / SETTINGS_FILE).exists() and not options.force:
        raise UsageError(
            f"{SETTINGS_FILE} already exists. Add --force to overwrite it and the suite."
        )
    database, identity = Database(options.url, folder.resolve()), {"id": _workspace_id(folder)}
    with scratch_folder(folder) as scratch:
        try:
            source = SourceTable(database, options.table, options.query)
            source.require_table()
            survey = survey_sample(source, options)
            settings = Settings.parse(survey.written() | identity)
            snapshot = take_snapshot(source, settings, survey.newest, scratch)
            if (history := snapshot.manifest.history) and history.dates:
                gap = DatedRows(snapshot.folder, snapshot.manifest.id, history).usual_gap()
                survey.source["max_row_age_days"] = max(2 * gap + 3, options.inactive_days or 0)
                settings = Settings.parse(survey.written() | identity)
                if settings.source.max_row_age_days != history.max_row_age_days:
                    (again := scratch / "again").mkdir()
                    snapshot = take_snapshot(source, settings, survey.newest, again)
        finally:
            database.engine.dispose()
        if not snapshot.manifest.rows:
            raise UsageError(f"No customer is current on {survey.newest}. Check the dates.")
        survey_snapshot(survey, snapshot, settings)
        written = survey.written() | identity
        settings = Settings.parse(written)
        suite = _build_suite(snapshot, settings)

    SuiteFiles(folder / SUITES_FOLDER).write_main(suite)
    reasons = {"left_out": survey.left_out, "held_back": survey.held_back}
    (folder / SETTINGS_FILE).write_text(render_settings(written | reasons), "utf-8")
    _ignore_customer_data(folder / ".gitignore")
    _report(settings, survey, suite)
    if parse_url(settings.source.url or "") != parse_url(options.url):
        log.warning("The password was not saved. Export the whole URL as CHURN_DATABASE_URL.")
    return settings


def _workspace_id(folder: Path) -> str:
    """Starting again in the same folder keeps the same tables."""
    try:
        return read_settings(folder).id
    except UsageError:
        return token_hex(4)


def _ignore_customer_data(file: Path) -> None:
    lines = file.read_text("utf-8").splitlines() if file.exists() else []
    lines += [line for line in _GIT_IGNORE if line not in lines]
    file.write_text("\n".join(lines) + "\n", "utf-8")


def _build_suite(snapshot: Snapshot, settings: Settings) -> Suite:
    manifest = snapshot.manifest
    past = dated_timeline(snapshot, settings.source.churn_horizon) if manifest.history else None
    frames = [past.rows(day) for day in past.grid] if past else []

    def read(name: str) -> pa.ChunkedArray:
        # From every row: a bound taken from a sample would block the rows that it missed.
        return (pa.concat_tables(frames) if frames else snapshot.read([name]))[name]

    if (shared := manifest.rows - pc.count_distinct(snapshot.read([manifest.id])[0]).as_py()) > 0:
        log.warning(
            "%s is empty, or repeats the id of a different row, %s times. That blocks a run. The "
            "source needs one row for each customer or, with --snapshot-date, for each date.",
            *(manifest.id, f"{shared:,}"),
        )
    for finding in manifest.findings:
        if finding.critical:
            log.warning("%s. That blocks a run.", finding)
    if (value := settings.at_risk.value) and pc.mean(
        pc.greater(snapshot.read([value])[0].fill_null(0), 0)
    ).as_py() < 0.5:
        log.warning("%s is zero, negative or empty for most customers: a poor --value.", value)
    size = usual_size(manifest.rows, manifest.known_leavers, manifest.data_date)
    return build_suite(
        settings, read, size | {"shapes": shapes(snapshot.sample, settings.columns.read)}
    )


def _report(settings: Settings, survey: Survey, suite: Suite) -> None:
    source = settings.source
    log.info("Label: a customer has left when %s", source.meaning)
    if source.snapshot_date:
        log.info(
            "History: up to %s; churn is leaving within %s",
            survey.newest,
            source.churn_horizon.text,
        )
    for group in (*KIND_GROUPS.values(), "clocks"):
        if names := getattr(settings.columns, group):
            log.info("%s: %s", group.title(), ", ".join(names))
    for name, why in survey.left_out.items():
        log.info("Left out: %s (%s)", name, why)
    for name, why in survey.held_back.items():
        log.warning(
            "%s %s, so it looks like a leak. It is stored, and learned from only once the stored "
            "history shows leavers as they were before leaving.",
            *(name, why),
        )
    if settings.columns.protected:
        log.info(
            "Protected: %s (never given as a reason; audit_only keeps one out of the model)",
            ", ".join(settings.columns.protected),
        )
    log.info(
        "Wrote: %s, and %d checks in %s/. Review them, then run `churn run`",
        *(SETTINGS_FILE, len(suite["expectations"]), SUITES_FOLDER),
    )
