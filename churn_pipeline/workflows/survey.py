"""Working out from a table's rows what its settings should be."""

import logging
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.checks.dates import placeholder_in, require_after_start, require_past
from churn_pipeline.connections.databases import parse_url, without_password
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.schema import KIND_GROUPS, Kind
from churn_pipeline.history.conforming import MOST_UNREADABLE_SHARE
from churn_pipeline.history.leaving import real_dates
from churn_pipeline.sources.column_kinds import infer_kind, is_clock, is_protected, why_useless
from churn_pipeline.sources.files import MOST_COLUMNS
from churn_pipeline.sources.labels import choose_positive
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.sources.values import conform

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
    force: bool = False

    def __post_init__(self) -> None:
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
    newest: date  # the date that the table describes
    earlier: dict[str, list[str]]  # the `[columns]` of the workspace that is being made again

    def is_new(self, name: str) -> bool:
        """Whether `init` is to judge a column. What the user has settled of the others stands."""
        return not any(name in self.earlier.get(g, ()) for g in (*KIND_GROUPS.values(), "ignore"))

    def written(self) -> dict[str, Any]:
        """Return the settings as `churn.toml` will hold them."""
        options = self.options
        used = {name: kind for name, kind in self.kinds.items() if name not in self.left_out}
        if not used:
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
            "name": options.table or "customers",
            "source": self.source,
            "columns": columns
            | {
                "ignore": [*self.left_out],
                "protected": protected,
                "changed_by_leaving": [*self.held_back],
                "clocks": [name for name in used if name in self.clocks],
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
    source: SourceTable, options: InitOptions, earlier: dict[str, list[str]], today: date
) -> Survey:
    named = (
        "id",
        "label",
        "snapshot_date",
        "last_active",
        *(() if options.left_table else ["left_on"]),
    )
    keys = {key: source.find_column(name) for key in named if (name := getattr(options, key))}
    left_out = {source.find_column(name): "as asked" for name in options.ignore}
    value = source.find_column(options.value) if options.value else None
    written: dict[str, Any] = {
        "url": without_password(parse_url(options.url)),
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
    written["id_type"] = source.id_type(keys["id"], sample[keys["id"]])
    if options.label:
        written["positive"] = choose_positive(
            keys["label"], sample[keys["label"]], options.positive
        )
    dates = {
        key: _dates(name, sample[name], options.timezone or "UTC")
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
    one_each = pc.index_in(ids.unique(), ids) if options.snapshot_date else np.arange(len(ids))
    kinds = {}
    for name in source.columns:
        if name in left_out or (name in keys.values() and name != keys.get("last_active")):
            continue
        if name in earlier.get("ignore", ()):
            left_out[name] = "as before"
            continue
        settled = next(
            (k for k, group in KIND_GROUPS.items() if name in earlier.get(group, ())), None
        )
        if settled and conform(sample[name], settled)[1] <= MOST_UNREADABLE_SHARE * len(sample):
            kinds[name] = settled
            continue
        kinds[name] = infer_kind(sample[name])
        values, _ = conform(sample[name], kinds[name])
        judged = values.take(one_each) if kinds[name] == Kind.CATEGORY else values
        if why := why_useless(name, judged, kinds[name], rows):
            left_out[name] = why
    if "left_on" in dates:
        others = [
            name for name, kind in kinds.items() if kind == Kind.DATE and name not in left_out
        ]
        require_after_start(
            keys["left_on"],
            real_dates(dates["left_on"], written.get("never")),
            {name: real_dates(conform(sample[name], Kind.DATE)[0]) for name in others},
        )
    survey = Survey(
        options=options,
        source={key: setting for key, setting in written.items() if setting},
        value=value,
        kinds=kinds,
        left_out=left_out,
        held_back={n: "as before" for n in earlier.get("changed_by_leaving", ()) if n in kinds},
        clocks=[*earlier.get("clocks", ())],
        newest=min(days[-1].item(), today) if options.snapshot_date else today,
        earlier=earlier,
    )
    survey.clocks += [n for n, kind in kinds.items() if survey.is_new(n) and is_clock(n, kind)]
    return survey


def _dates(name: str, values: pa.ChunkedArray, timezone: str) -> pa.ChunkedArray:
    days, unreadable = conform(values, Kind.DATE, timezone)
    if unreadable:
        raise UsageError(
            f"{name} must hold dates, and {unreadable:,} of its values are none. "
            "Store them as dates or as YYYY-MM-DD; `churn load` converts other spellings."
        )
    return days
