"""Working out from a table's rows what its settings should be."""

import logging
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.checks.dates import placeholder_in, require_after_start, require_past
from churn_pipeline.connections.urls import parse_url, without_secrets
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.schema import KIND_GROUPS, Kind
from churn_pipeline.domain.settings import Spelling
from churn_pipeline.history.conforming import MOST_UNREADABLE_SHARE
from churn_pipeline.history.leaving import real_dates
from churn_pipeline.sources.column_kinds import infer_kind, why_useless
from churn_pipeline.sources.column_names import is_clock, is_protected
from churn_pipeline.sources.labels import choose_positive
from churn_pipeline.sources.records import MOST_COLUMNS
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.sources.values import conform
from churn_pipeline.workflows.log_options import LogOptions
from churn_pipeline.workflows.survey_spellings import Spellings, require_exact_ids

log = logging.getLogger(__name__)

SAMPLE_ROWS = 50_000


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    url: str
    table: str | None = None
    query: str | None = None
    id: str
    label: str | None = None
    positive: str | None = None
    snapshot_date: str | None = None
    left_on: str | None = None
    left_table: str | None = None
    last_active: str | None = None
    inactive_days: int | None = None
    leavers_deleted: bool = False
    horizon: str | None = None
    ignore: tuple[str, ...] = ()
    list_size: str | None = None
    value: str | None = None
    control: str | None = None
    prefix: str | None = None
    timezone: str | None = None
    spelling: Spelling = field(default_factory=Spelling)
    force: bool = False
    log: LogOptions = field(default_factory=LogOptions)

    def __post_init__(self) -> None:
        self.log.check(self)
        if self.log.is_given:
            return
        if (self.table is None) == (self.query is None):
            raise UsageError("Give either --table or --query.")
        if sum(map(bool, (self.label, self.left_on, self.last_active, self.leavers_deleted))) != 1:
            raise UsageError(
                "Say who has left in one way: --label COLUMN, --left-on COLUMN, "
                "--last-active COLUMN with --inactive-days N, or --leavers-deleted."
            )
        if bool(self.last_active) != bool(self.inactive_days):
            raise UsageError("Give --last-active and --inactive-days together.")
        if self.positive and not self.label:
            raise UsageError("--positive needs --label, the column that holds that value.")


@dataclass(kw_only=True)
class Survey:
    options: InitOptions
    source: dict[str, Any]
    value: str | None
    kinds: dict[str, Kind]
    left_out: dict[str, str]  # and why
    held_back: dict[str, str] = field(default_factory=dict)  # until history has matured, and why
    clocks: list[str]
    present: list[str] = field(default_factory=list)  # all of the table's columns
    fixed: list[str] = field(default_factory=list)
    spellings: dict[str, Spelling]
    newest: date  # the date that the table describes
    earlier: dict[str, list[str]]  # the `[columns]` of the workspace that is being made again

    def is_new(self, name: str) -> bool:
        """Whether `init` is to judge a column. What the user has settled of the others stands."""
        return not any(name in self.earlier.get(g, ()) for g in (*KIND_GROUPS.values(), "ignore"))

    def written(self) -> dict[str, Any]:
        """Return the settings as `churn.toml` will hold them."""
        options = self.options
        used = {name: kind for name, kind in self.kinds.items() if name not in self.left_out}
        if not (used or options.log.is_given):
            reasons = "; ".join(f"{name}: {why}" for name, why in self.left_out.items())
            raise UsageError(
                f"No column is left to learn from ({reasons}). Add some to the source."
            )
        columns = {
            group: [n for n in used if used[n] == kind] for kind, group in KIND_GROUPS.items()
        }
        size = options.list_size or "20%"
        protected = [
            n
            for n in used
            if (is_protected(n) if self.is_new(n) else n in self.earlier.get("protected", ()))
        ]
        return {
            "name": options.table or next(iter(options.log.events), "customers"),
            "source": self.source,
            "columns": columns
            | {
                "ignore": [*self.left_out],
                "protected": protected,
                "changed_by_leaving": [*self.held_back],
                "fixed": [name for name in used if name in self.fixed],
                "clocks": [name for name in used if name in self.clocks],
            },
            "spellings": {
                name: spelling.model_dump(mode="json", exclude_defaults=True)
                for name, spelling in self.spellings.items()
                if name not in self.left_out or name == self.value
            },
            "list": {
                "size": int(size) if size.isdecimal() else size,
                "value": self.value,
                "control": options.control or 0,
            },
            "output": {"prefix": options.prefix or "churn_"},
            "schedule": {"timezone": options.timezone or "UTC"},
        }


def survey_sample(
    source: SourceTable, options: InitOptions, settled: dict[str, Any], today: date
) -> Survey:
    """`settled` is the `churn.toml` of the workspace that is being made again, if any."""
    earlier = settled.get("columns", {})
    named = (
        "id",
        "label",
        "snapshot_date",
        "last_active",
        *(() if options.left_table else ["left_on"]),
    )
    keys = {key: source.find_column(name) for key in named if (name := getattr(options, key))}
    if options.log.started_on:
        keys["started_on"] = source.find_column(options.log.started_on)
    left_out = {source.find_column(name): "as asked" for name in options.ignore}
    value = source.find_column(options.value) if options.value else None
    written: dict[str, Any] = {
        "url": without_secrets(parse_url(options.url)),
        **{key: getattr(options, key) for key in ("table", "query", "left_table", "horizon")},
        **{key: getattr(options, key) for key in ("inactive_days", "leavers_deleted")},
        **keys,
    }
    if options.left_table:
        leavers = source.beside(options.left_table)
        leavers.require_table()
        written["left_on"] = leavers.find_column(options.left_on or "")
        if keys["id"] not in leavers.columns:
            raise UsageError(
                f"{options.left_table} needs a column {keys['id']}, as the source has."
            )

    if len(source.columns) > MOST_COLUMNS:
        raise UsageError(
            f"The source has {len(source.columns):,} columns; the limit is {MOST_COLUMNS:,}. "
            "Choose some with --query."
        )
    log.debug("Reading the table")
    sample, rows = source.sample(keys.get("label"), SAMPLE_ROWS)
    if not rows:
        raise UsageError("The source has no rows. Load the customers first.")
    require_exact_ids(keys["id"], sample[keys["id"]])
    unasked = {keys["id"], keys.get("label"), *left_out, *earlier.get("categories", ())}
    unasked |= {*earlier.get("ignore", ())} - {*keys.values(), value}
    spellings = Spellings(options.spelling, settled.get("spellings", {}))
    spellings.survey(source, sample.drop_columns([n for n in sample.column_names if n in unasked]))
    if options.left_table:
        spellings.survey(leavers, leavers.sample(None, SAMPLE_ROWS)[0].select([written["left_on"]]))

    def read(name: str, kind: Kind) -> tuple[pa.ChunkedArray, int]:
        return conform(sample[name], kind, spelling=spellings.found.get(name), name=name)

    written["id_type"] = source.id_type(keys["id"], sample[keys["id"]])
    if options.label:
        written["positive"] = choose_positive(
            keys["label"], sample[keys["label"]], options.positive
        )
    dates = {
        key: spellings.key_dates(name, sample[name], options.timezone or "UTC")
        for key, name in keys.items()
        if key not in {"id", "label"}
    }
    marked = next((key for key in ("left_on", "last_active") if key in dates), None)
    if marked and (never := placeholder_in(real_dates(dates[marked]))):
        written["never"] = never
    if options.last_active:
        require_past(keys["last_active"], real_dates(dates["last_active"]), today)
    if options.snapshot_date:
        days = np.unique(dates["snapshot_date"].drop_null().to_numpy())
        if len(days) < 2:
            raise UsageError(
                f"{keys['snapshot_date']} has only one date. Leave --snapshot-date out."
            )

    # Names repeat from date to date, so text is judged on one row of each customer.
    ids = sample[keys["id"]]
    one_each = (
        pc.index_in(ids.unique(), ids)
        if keys.keys() & {"snapshot_date", "started_on"}
        else np.arange(len(ids))
    )
    known_ahead = keys.get("left_on" if "started_on" in keys else "last_active")
    kinds = {}
    for name in source.columns:
        if name in left_out or (name in keys.values() and name != known_ahead):
            continue
        if name in earlier.get("ignore", ()):
            left_out[name] = "as before"
            continue
        kind = next((k for k, group in KIND_GROUPS.items() if name in earlier.get(group, ())), None)
        if kind and read(name, kind)[1] <= MOST_UNREADABLE_SHARE * len(sample):
            kinds[name] = kind
            continue
        kinds[name] = infer_kind(sample[name], spellings.found.get(name))
        values, _ = read(name, kinds[name])
        judged = values.take(one_each) if kinds[name] == Kind.CATEGORY else values
        if why := why_useless(name, judged, kinds[name], rows):
            left_out[name] = why
    if "left_on" in dates and "started_on" not in dates:
        others = [
            name for name, kind in kinds.items() if kind == Kind.DATE and name not in left_out
        ]
        require_after_start(
            keys["left_on"],
            real_dates(dates["left_on"], written.get("never")),
            {name: real_dates(read(name, Kind.DATE)[0]) for name in others},
        )
    survey = Survey(
        options=options,
        source={key: setting for key, setting in written.items() if setting},
        value=value,
        kinds=kinds,
        left_out=left_out,
        held_back={n: "as before" for n in earlier.get("changed_by_leaving", ()) if n in kinds},
        clocks=[*earlier.get("clocks", ())],
        spellings={n: s for n, s in spellings.found.items() if kinds.get(n) != Kind.CATEGORY},
        newest=min(days[-1].item(), today) if options.snapshot_date else today,
        earlier=earlier,
        present=[*source.columns],
    )
    survey.clocks += [n for n, kind in kinds.items() if survey.is_new(n) and is_clock(n, kind)]
    return survey
