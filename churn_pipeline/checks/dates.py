"""Dates of leaving that cannot be true, and a source's own placeholder for "never"."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.reason_codes import words_of

_MOST_IMPOSSIBLE_SHARE, _FEWEST_IMPOSSIBLE = 0.02, 3
_STARTS = {
    "start",
    "started",
    "join",
    "joined",
    "joining",
    "dateofjoining",
    "signup",
    "created",
    "opened",
}
_SWAPPED = "Are day and month swapped in some of them? Repair the source."


def placeholder_in(days: pa.ChunkedArray) -> date | None:
    """Return a date that many rows share, and that lies a year before every other."""
    known, counts = np.unique(days.drop_null().to_numpy(), return_counts=True)
    if len(known) < 4 or counts[0] < 0.2 * counts.sum():
        return None
    return known[0].item() if known[1] - known[0] > np.timedelta64(365, "D") else None


def require_past(name: str, days: pa.ChunkedArray, today: date) -> None:
    ahead = days.drop_null().to_numpy() > np.datetime64(today) + 1
    _require_few(ahead, f"{name} is the last activity, but lies in the future in", "rows")


def require_after_start(
    name: str, left_on: pa.ChunkedArray, dates: dict[str, pa.ChunkedArray]
) -> None:
    """Raise if customers leave before the one column that is named like their start."""
    starts = [n for n in dates if _STARTS & {word.lower() for word in words_of(n)}]
    if len(starts) == 1:
        both = pa.table({"end": left_on, "start": dates[starts[0]]}).drop_null()
        is_before = both["end"].to_numpy() < both["start"].to_numpy()
        remedy = f"If it is rather a later start, add --ignore {starts[0]}. Otherwise: "
        _require_few(is_before, f"{name} is before {starts[0]} for", "leavers", remedy)


def require_last_rows(name: str, marks: pa.Table) -> None:
    """Raise if a dated source's leaving dates come before rows that do not know of them."""
    rows = marks.to_pandas(date_as_object=False).set_axis(["id", "seen_on", "mark"], axis=1)
    dates = np.sort(rows["seen_on"].unique())
    left_on = rows.groupby("id")["mark"].min().dropna()
    unaware = rows[rows["mark"].isna()].groupby("id")["seen_on"].max().reindex(left_on.index)
    # News of a leaver may be one date late, so it takes a second date to make it impossible.
    is_late = (
        dates.searchsorted(unaware.fillna(pd.Timestamp(dates[0])), "right")
        - dates.searchsorted(left_on, "right")
        >= 2
    )
    _require_few(
        is_late & unaware.notna().to_numpy(),
        f"{name} is earlier than rows that still show the customer as current, for",
        "leavers",
    )


def _require_few(is_wrong: np.ndarray, what: str, whom: str, remedy: str = "") -> None:
    if (count := int(is_wrong.sum())) >= max(
        _FEWEST_IMPOSSIBLE, _MOST_IMPOSSIBLE_SHARE * len(is_wrong)
    ):
        raise UsageError(f"{what} {count:,} of {len(is_wrong):,} {whom}. {remedy}{_SWAPPED}")
