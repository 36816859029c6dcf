"""Reading a table, and writing a workspace for it."""

import logging
import textwrap
from dataclasses import dataclass
from datetime import date
from importlib.resources import files
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tomlkit

from churn_pipeline.connections.databases import Database, parse_url, without_password
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.ingest.column_kinds import infer_kind, is_protected, why_useless
from churn_pipeline.ingest.extraction import take_snapshot
from churn_pipeline.ingest.labels import choose_positive, in_holdout
from churn_pipeline.ingest.source import SourceTable
from churn_pipeline.ingest.values import conform, label_text
from churn_pipeline.quality.leakage import why_leaky
from churn_pipeline.quality.suite import Suite, build_suite
from churn_pipeline.quality.suite_files import SuiteFiles
from churn_pipeline.workflows.workspace import SETTINGS_FILE, SUITES_FOLDER, read_settings

log = logging.getLogger(__name__)

SAMPLE_ROWS = 50_000
_GROUPS = {
    Kind.NUMBER: "numbers",
    Kind.CATEGORY: "categories",
    Kind.BOOLEAN: "booleans",
    Kind.DATE: "dates",
}
_GIT_IGNORE = ["/snapshots/", "/models/", "/reports/", "/.airflow/", "*.db", ".*-locks/"]


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    url: str
    table: str | None = None
    query: str | None = None
    id: str
    label: str
    positive: str | None = None
    horizon: str | None = None
    ignore: tuple[str, ...] = ()
    list_size: str = "20%"
    value: str | None = None
    prefix: str = "churn_"
    force: bool = False


def initialise(folder: Path, options: InitOptions) -> Settings:
    if (folder / SETTINGS_FILE).exists() and not options.force:
        raise UsageError(
            f"{SETTINGS_FILE} already exists. Add --force to overwrite it and the suite."
        )
    if (options.table is None) == (options.query is None):
        raise UsageError("Give either --table or --query.")
    database = Database(options.url, folder.resolve())
    try:
        source = SourceTable(database, options.table, options.query)
        source.require_table()
        written: dict[str, Any] = _describe(source, options) | {"id": _workspace_id(folder)}
        left_out = written.pop("left_out")
        settings = Settings.parse(written)
        suite = _build_suite(source, settings, folder)
    finally:
        database.engine.dispose()
    SuiteFiles(folder / SUITES_FOLDER).write_main(suite)
    (folder / SETTINGS_FILE).write_text(_render(written | {"left_out": left_out}), "utf-8")
    _ignore_customer_data(folder / ".gitignore")
    _report(settings, left_out, suite)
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


def _describe(source: SourceTable, options: InitOptions) -> dict[str, Any]:
    """The settings as `churn.toml` will hold them, and under "left_out" why each was ignored."""
    id_name, label = source.find_column(options.id), source.find_column(options.label)
    left_out = {source.find_column(name): "as asked" for name in options.ignore}
    value = source.find_column(options.value) if options.value else None
    log.debug("Reading the table")
    sample, rows = source.sample(label, SAMPLE_ROWS)
    if not rows:
        raise UsageError("The source has no rows. Load the customers first.")
    positive = choose_positive(label, sample[label], options.positive)
    has_left = pc.equal(label_text(sample[label]), positive)
    judged = has_left.is_valid().to_numpy() & ~in_holdout(sample[id_name])
    left = np.asarray(has_left.filter(judged), bool)

    columns: dict[str, list[str]] = {group: [] for group in _GROUPS.values()}
    for name in [n for n in source.columns if n not in {id_name, label, *left_out}]:
        kind = infer_kind(sample[name])
        values, _ = conform(sample[name], kind)
        if why := why_useless(name, values, kind, rows) or why_leaky(values.filter(judged), left):
            left_out[name] = why
        else:
            columns[_GROUPS[kind]].append(name)
    used = [name for names in columns.values() for name in names]
    if not used:
        reasons = "; ".join(f"{name}: {why}" for name, why in left_out.items())
        raise UsageError(f"No column is left to learn from ({reasons}). Add some to the source.")
    size = int(options.list_size) if options.list_size.isdecimal() else options.list_size
    return {
        "name": options.table or "customers",
        "source": {
            "url": without_password(parse_url(options.url)),
            "table": options.table,
            "query": options.query,
            "id": id_name,
            "id_type": source.id_type(id_name, sample[id_name]),
            "label": label,
            "positive": positive,
            "horizon": options.horizon,
        },
        "columns": columns | {"ignore": [*left_out], "protected": [*filter(is_protected, used)]},
        "list": {"size": size, "value": value},
        "output": {"prefix": options.prefix},
        "left_out": left_out,
    }


def _build_suite(source: SourceTable, settings: Settings, folder: Path) -> Suite:
    # From every row: a bound taken from a sample would block the rows that it missed.
    with TemporaryDirectory(dir=folder, prefix=".init-") as scratch:
        snapshot = take_snapshot(source, settings, date.today(), Path(scratch, "snapshot"))

        def read(name: str) -> pa.ChunkedArray:
            return snapshot.read([name])[name]

        ids, rows = read(settings.source.id), snapshot.manifest.rows
        if (shared := rows - pc.count_distinct(ids).as_py()) > 0:
            log.warning(
                "%s is empty, or repeats the id of a different row, %s times. That blocks a run. "
                "The source needs one row for each customer.",
                *(settings.source.id, f"{shared:,}"),
            )
        return build_suite(settings, read, rows, snapshot.manifest.leavers)


def _toml(value: object) -> str:
    if not isinstance(value, list):
        return tomlkit.item(value).as_string()
    # Spaces within a name are hidden from the line wrapper.
    names = ", ".join(_toml(name).replace(" ", "\0") for name in value)
    if len(names) > 80:
        lines = textwrap.wrap(names, 92, break_long_words=False, break_on_hyphens=False)
        names = "".join(f"\n    {line}" for line in lines) + ",\n"
    return f"[{names}]".replace("\0", " ")


def _render(written: dict[str, Any]) -> str:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = _toml
    template = (files("churn_pipeline.workflows") / "churn.toml.jinja").read_text("utf-8")
    return environment.from_string(template).render(written)


def _report(settings: Settings, left_out: dict[str, str], suite: Suite) -> None:
    source = settings.source
    log.info("Label: %s = %s means that the customer has left", source.label, source.positive)
    for group in _GROUPS.values():
        if names := getattr(settings.columns, group):
            log.info("%s: %s", group.title(), ", ".join(names))
    for name, why in left_out.items():
        log.info("Left out: %s (%s)", name, why)
    if settings.columns.protected:
        log.info("Protected: %s (never given as a reason)", ", ".join(settings.columns.protected))
    log.info(
        "Wrote: %s, and %d checks in %s/. Review them, then run `churn run`",
        *(SETTINGS_FILE, len(suite["expectations"]), SUITES_FOLDER),
    )
