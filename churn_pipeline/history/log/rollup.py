"""Events added up by customer and day, which is all that is stored of them.

Columns go by their place, as c0 or c1, so that no name or value of the user's is ever in a query.
"""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.ids import id_numbers
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.log_settings import EventTable
from churn_pipeline.history.log.feeds import Day
from churn_pipeline.history.protocol import ID

Raw: TypeAlias = pa.Table | Sequence[Path]

SAMPLE_ROWS = 50_000
# Threads add in any order, so sums are rounded, or the same rows could give other scores.
_ROLLUP = """
    SELECT customer_id, day, count({counted}) FILTER (NOT is_refund)::int AS events,
        count(*) FILTER (NOT is_refund)::int AS lines,
        count({counted}) FILTER (is_refund)::int AS refunds {sums}
    FROM (SELECT *, {is_refund} AS is_refund FROM raw) GROUP BY ALL ORDER BY 1, 2"""
_COUNTS = """
    SELECT day, sum(copies)::bigint, count(*), count(*) FILTER (copies = 1),
        count(DISTINCT customer_id), coalesce(round(sum(copies * {amount}), 2), 0)::double
    FROM (SELECT *, count(*) AS copies FROM raw GROUP BY ALL) GROUP BY day"""


def stored_name(events: EventTable, column: str, category: str | None = None) -> str:
    """Return where a month's file has a column's sum or different values, or a category's count."""
    name = f"c{[*events.kinds].index(column)}"
    return name if category is None else f"{name}_{events.categories[column].index(category)}"


def raw_rows(
    events: EventTable,
    ids: pa.ChunkedArray,
    days: pa.ChunkedArray,
    times: pa.ChunkedArray,
    order: pa.ChunkedArray | None,
    values: dict[str, pa.ChunkedArray],
) -> pa.Table:
    if pa.types.is_timestamp(times.type):
        moments = times.cast(pa.int64())
    else:
        distinct = times.unique()
        hashes = id_numbers(pa.chunked_array([distinct.cast(pa.string())])).view("int64")
        moments = pa.array(hashes).take(pc.index_in(times, distinct))
    columns = {ID: ids, "day": days, "moment": moments}
    columns |= {} if order is None else {"invoice": order}
    return pa.table(columns | {stored_name(events, name): values[name] for name in events.kinds})


def rolled_up(queries: Queries, events: EventTable, raw: Raw) -> pa.Table:
    sums, parameters, is_refund = [], {}, "false"
    if events.amount:
        amount = stored_name(events, events.amount)
        if events.negatives == "refunds":
            is_refund = f"coalesce({amount} < 0, false)"
        sums.append(f"round(sum(abs({amount})) FILTER (NOT is_refund), 4) AS {amount}")
        sums.append(f"round(sum(-{amount}) FILTER (is_refund), 4) AS refunded")
    for name in (stored_name(events, column) for column in events.numbers):
        sums.append(f"round(sum({name}) FILTER (NOT is_refund), 6) AS {name}")
    for name in (stored_name(events, column) for column in events.varieties):
        code = f"(md5_number_lower(lower({name})) % 4294967296)::uinteger"
        sums.append(f"list_sort(list(DISTINCT {code}) FILTER ({name} IS NOT NULL)) AS {name}")
    for column, categories in events.categories.items():
        for category in categories:
            name = stored_name(events, column, category)
            parameters[name] = category
            is_it = f"lower({stored_name(events, column)}) = lower(${name})"
            sums.append(f"count(*) FILTER (NOT is_refund AND {is_it})::int AS {name}")
    query = _ROLLUP.format(
        counted="DISTINCT coalesce(invoice, moment::text)" if events.order else "*",
        sums="".join(f", {total}" for total in sums),
        is_refund=is_refund,
    )
    return queries.run(query, parameters, raw=raw)


def daily_counts(queries: Queries, events: EventTable, raw: Raw) -> dict[date, Day]:
    amount = f"abs({stored_name(events, events.amount)})" if events.amount else "0"
    found = queries.run(_COUNTS.format(amount=amount), {}, raw=raw)
    rows = zip(*(column.to_pylist() for column in found.columns), strict=True)
    return {day: Day(*counts) for day, *counts in sorted(rows)}


def sample_of(queries: Queries, events: EventTable, raw: Raw, since: date) -> pa.Table:
    """Return some of the latest rows, for Great Expectations, with the customer's id first."""
    names = "".join(f", {stored_name(events, name)}" for name in events.kinds)
    query = (
        f"SELECT customer_id {names} FROM raw WHERE day >= $since "
        f"ORDER BY hash(raw) LIMIT {SAMPLE_ROWS}"
    )
    rows = queries.run(query, {"since": since}, raw=raw)
    return rows.rename_columns([ID, *map(events.qualified, events.kinds)])
