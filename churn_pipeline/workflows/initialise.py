"""Reading a table, and writing a workspace for it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from secrets import token_hex
from tempfile import mkdtemp
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from tomlkit import TOMLDocument

from churn_pipeline.checks.events import checks_for_events
from churn_pipeline.checks.suite import Suite, build_suite, usual_size
from churn_pipeline.checks.suite_files import MAIN_FILE, SuiteFiles
from churn_pipeline.checks.swaps import shapes
from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.folders import scratch_folder
from churn_pipeline.connections.queries import Queries
from churn_pipeline.connections.urls import has_secrets, parse_url
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.finding import OFF_MIDNIGHT
from churn_pipeline.domain.schema import KIND_GROUPS
from churn_pipeline.domain.settings import Schedule, Settings
from churn_pipeline.history.archive import history_of
from churn_pipeline.history.extraction import Reader
from churn_pipeline.history.protocol import History
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.workflows.redefinitions import NOTES
from churn_pipeline.workflows.reinit import (
    changed_settings,
    drop_lost_columns,
    managed_keys,
    require_no_renaming,
    with_earlier_options,
)
from churn_pipeline.workflows.settings_file import (
    read_document,
    render_settings,
    update_document,
    write_document,
)
from churn_pipeline.workflows.survey import (
    InitOptions,
    Survey,
    survey_sample,
)
from churn_pipeline.workflows.survey_labels import survey_history
from churn_pipeline.workflows.survey_log import review_log, settle_log, survey_log
from churn_pipeline.workflows.workspace import SETTINGS_FILE, SUITES_FOLDER, read_written

log = logging.getLogger(__name__)

_GIT_IGNORE = [
    "/snapshots/",
    "/history/",
    "/models/",
    "/reports/",
    "/exports/",
    "/.scratch-*/",
    "/forget.key",
    "/forgotten.json",
    "/.airflow/",
    "*.db",
    "*.db-*",
    ".*-locks/",
]


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A workspace that has not been written yet."""

    document: TOMLDocument
    suite: Suite
    effects: list[str]  # on the one that is there


def initialise(folder: Path, options: InitOptions, today: Callable[[], date] | None = None) -> None:
    write_workspace(folder, survey_source(folder, options, today))


def write_workspace(folder: Path, draft: Draft) -> None:
    SuiteFiles(folder / SUITES_FOLDER).write_main(draft.suite)
    write_document(folder, draft.document)
    _ignore_customer_data(folder / ".gitignore")
    log.info(
        "Wrote: %s, and %d checks in %s/. Review them, then run `churn run`",
        *(SETTINGS_FILE, len(draft.suite["expectations"]), SUITES_FOLDER),
    )


def survey_source(folder: Path, options: InitOptions, today: Callable[[], date] | None) -> Draft:
    if (folder / SETTINGS_FILE).exists() and not options.force:
        raise UsageError(
            f"{SETTINGS_FILE} already exists. Add --force to survey the table and write the suite "
            "again; your settings are kept."
        )
    earlier, suites = read_written(folder), SuiteFiles(folder / SUITES_FOLDER)
    options = with_earlier_options(options, earlier)
    zone = Schedule.parse({"timezone": options.timezone or "UTC"}).timezone
    database, queries = Database(options.url, folder.resolve()), Queries(folder)
    identity = {"id": earlier.get("id") or token_hex(4)}  # which keeps the same tables

    def read(survey: Survey, before: History | None = None) -> tuple[Settings, History]:
        settings, into = Settings.parse(compose(survey).unwrap()), Path(mkdtemp(dir=scratch))
        reader = Reader(database, settings, queries, today=day)
        snapshot = reader(survey.newest, into, before.snapshot if before else None)
        return settings, history_of(snapshot, settings, queries)

    def compose(survey: Survey) -> TOMLDocument:
        Settings.parse(written := survey.written() | identity)
        fresh = render_settings(
            written | {"left_out": survey.left_out, "held_back": survey.held_back}
        )
        if not earlier:
            return fresh
        update_document(
            document := read_document(folder), fresh, managed_keys(options, written["spellings"])
        )
        source = Settings.parse(written).source
        present = [
            *survey.present,
            *(e.qualified(name) for e in source.events for name in e.columns),
        ]
        listed = [*survey.kinds, *survey.left_out, *(spec.origin for spec in source.event_specs)]
        dropped[:] = drop_lost_columns(document, present, listed)
        return document

    dropped: list[str] = []
    with scratch_folder(folder) as scratch:
        try:
            day = today() if today else datetime.now(zone).date()
            survey = (survey_log if options.log.is_given else _survey_table)(
                database, options, earlier, day
            )
            if earlier.get("source", {}).get("url") == survey.source["url"]:
                require_no_renaming(earlier, survey)
            settings, history = read(survey)
            if options.log.is_given:
                settle_log(survey, history, earlier.get("source", {}))
                settings, history = read(survey, history)
            if history.snapshot.manifest.is_empty:
                raise UsageError(f"No customer is current on {survey.newest}. Check the dates.")
            suggested = history.suggested_settings()
            suggested |= {
                key: earlier["source"][key] for key in suggested if key in earlier.get("source", ())
            }
            survey.source |= suggested
            if any(getattr(settings.source, key) != value for key, value in suggested.items()):
                settings, history = read(survey)
        finally:
            database.engine.dispose()
        if not history.snapshot.manifest.rows:
            raise UsageError(f"No customer is current on {survey.newest}. Check the dates.")
        (review_log if options.log.is_given else survey_history)(survey, history, settings)
        document = compose(survey)
        settings = Settings.parse(document.unwrap())
        suite = _build_suite(history, settings)
    with suppress(UsageError, KeyError):  # release 0.1.0's notes may not have been imported yet
        suite["meta"][NOTES] = suites.main()["meta"][NOTES]
    _report(settings, survey, history)
    if has_secrets(parse_url(options.url)):
        log.warning(
            "The URL's token or password was not saved. Export the whole URL as CHURN_DATABASE_URL."
        )
    effects = []
    if "source" in earlier:
        effects = changed_settings(earlier, document.unwrap())
        effects += [f"dropped, as the source has no such column: {'; '.join(dropped)}"] * bool(
            dropped
        )
        effects += [
            f"{SUITES_FOLDER}/{MAIN_FILE} is written from today's rows, and edits to it are lost"
        ]
    return Draft(document=document, suite=suite, effects=effects)


def _survey_table(
    database: Database, options: InitOptions, settled: dict[str, Any], today: date
) -> Survey:
    (source := SourceTable(database, options.table, options.query)).require_table()
    return survey_sample(source, options, settled, today)


def _ignore_customer_data(file: Path) -> None:
    lines = file.read_text("utf-8").splitlines() if file.exists() else []
    lines += [line for line in _GIT_IGNORE if line not in lines]
    file.write_text("\n".join(lines) + "\n", "utf-8")


def _build_suite(history: History, settings: Settings) -> Suite:
    snapshot, manifest = history.snapshot, history.snapshot.manifest
    # Where the history has more dates than today's, the limits must hold for all of them.
    frames = [history.customers(day) for day in history.grid()] if history.unchecked_dates() else []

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
        if finding.critical or finding.rule == OFF_MIDNIGHT:
            log.warning("%s.%s", finding, " That blocks a run." * finding.critical)
    if (value := settings.at_risk.value) and pc.mean(
        pc.greater(snapshot.read([value])[0].fill_null(0), 0)
    ).as_py() < 0.5:
        log.warning("%s is zero, negative or empty for most customers: a poor --value.", value)
    size = usual_size(manifest.rows, manifest.known_leavers, manifest.data_date)
    size["shapes"] = shapes(snapshot.sample, settings.columns.read)
    suite = build_suite(settings, read, size, has_label=history.shows_leavers)
    suite["expectations"] += [e for own in checks_for_events(history).values() for e in own]
    return suite


def _report(settings: Settings, survey: Survey, history: History) -> None:
    log.info("Label: a customer has left when %s", history.leaving.meaning)
    if len(history.dates()) > 1:
        log.info(
            "History: up to %s; churn is leaving within %s", history.today, history.horizon.text
        )
    for group in (*KIND_GROUPS.values(), "clocks"):
        if names := getattr(settings.columns, group):
            log.info("%s: %s", group.title(), ", ".join(names))
    if survey.earlier and (added := [*filter(survey.is_new, settings.columns.read)]):
        log.info("Added: %s. To keep a column out, list it in columns.ignore", ", ".join(added))
    for name, why in survey.left_out.items():
        log.info("Left out: %s (%s)", name, why)
    for name, why in survey.held_back.items():
        if not survey.is_new(name):
            continue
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
