"""The user's table, view or query."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from churn_pipeline.connections.arrow_reader import Relation, column_types, join_arrays, read_parts
from churn_pipeline.connections.databases import Database, split_table_name
from churn_pipeline.domain.errors import UsageError, find_name, suggest
from churn_pipeline.domain.schema import IdType

_POSTGRES_ID_TYPES: dict[str | None, IdType] = {
    "int2": "integer",
    "int4": "integer",
    "numeric": "numeric",
    "uuid": "uuid",
}


class Bound(NamedTuple):
    column: str
    value: date | str | int


def _column(name: str) -> sa.ColumnElement[Any]:
    return sa.column(sa.quoted_name(name, quote=True))


class SourceTable:
    def __init__(self, database: Database, table: str | None, query: str | None) -> None:
        self._database = database
        self._table = table
        self._relation: Relation
        if table is not None:
            schema, name = split_table_name(table)
            self._relation = sa.table(name, schema=schema)
        else:
            # The newline ends a closing comment; an unescaped colon would be a parameter.
            sql = str(query).strip().rstrip(";").replace(":", r"\:") + "\n"
            self._relation = sa.text(sql)
            if database.nests_queries or not re.search(r"\b(with|order\s+by)\b", sql.lower()):
                self._relation = self._relation.columns().subquery("source")

    @cached_property
    def columns(self) -> dict[str, str | None]:
        described = column_types(self._database, self._relation)
        if twice := [name for name, n in Counter(name for name, _ in described).items() if n > 1]:
            raise UsageError(f"The query returns {', '.join(twice)} twice. Rename one with AS.")
        return dict(described)

    def beside(self, table: str) -> "SourceTable":
        return SourceTable(self._database, table, None)

    def require_table(self) -> None:
        if self._table is None:
            return
        schema, name = split_table_name(self._table)
        with self._database.reading() as connection:
            inspector = sa.inspect(connection)
            if not inspector.has_table(name, schema):
                known = inspector.get_table_names(schema) + inspector.get_view_names(schema)
                raise UsageError(
                    f'{self._database.name} has no table "{self._table}". {suggest(name, known)}'
                )

    def find_column(self, written: str) -> str:
        return find_name(written, [*self.columns], "column")

    def parts(
        self, names: Iterable[str], categories: Collection[str] = (), since: Bound | None = None
    ) -> Iterator[pa.Table]:
        wanted = {name: self.columns[name] for name in names}
        # An interval is a number of days, unless the settings list it among the categories.
        wanted |= {name: "any" for name in categories if wanted.get(name) == "interval"}
        where = None if since is None else _column(since.column) >= since.value
        return read_parts(self._database, self._relation, wanted, where)

    def head(self, names: list[str], rows: int) -> pa.Table:
        """Return the first few rows of a table, which show the types of its columns."""
        assert isinstance(self._relation, sa.FromClause)
        first = sa.select(*map(_column, names)).select_from(self._relation).limit(rows).subquery()
        parts = [*read_parts(self._database, first, {name: self.columns[name] for name in names})]
        return parts[0] if parts else pa.table({name: pa.nulls(0) for name in names})

    def distinct(self, name: str, first: Bound, end: Bound) -> Iterator[pa.ChunkedArray]:
        """Yield the different values of a column between two bounds."""
        assert isinstance(self._relation, sa.FromClause)
        is_inside = (_column(first.column) >= first.value) & (_column(end.column) < end.value)
        values = sa.select(_column(name)).select_from(self._relation).where(is_inside).distinct()
        parts = read_parts(self._database, values.subquery(), {name: self.columns[name]})
        return (part[0] for part in parts)

    def sums_before(self, bound: Bound, numbers: Iterable[str]) -> list[float]:
        """Return the count of the rows before a bound, and the sums of these columns there."""
        assert isinstance(self._relation, sa.FromClause)
        sums = [sa.func.sum(sa.cast(_column(name), sa.Double)) for name in numbers]
        statement = sa.select(sa.func.count(), *sums).select_from(self._relation)
        with self._database.reading() as connection:
            found = connection.execute(statement.where(_column(bound.column) < bound.value)).one()
        return [float(total or 0) for total in found]

    def sample(self, label: str | None, rows: int) -> tuple[pa.Table, int]:
        """Up to `rows` random labelled rows and as many others, in order; and the row count."""
        random = np.random.default_rng(0)
        kept = pa.table({name: pa.nulls(0) for name in self.columns})
        draws, count = np.empty(0), 0
        for part in self.parts(self.columns):
            kept = pa.table({name: join_arrays([kept[name], part[name]]) for name in self.columns})
            draws = np.concatenate([draws, random.random(len(part))])
            count += len(part)
            labelled = pc.is_valid(kept[label]).to_numpy() if label else np.ones(len(kept), bool)
            groups = [np.flatnonzero(labelled), np.flatnonzero(~labelled)]
            chosen = np.sort(np.concatenate([g[np.argsort(draws[g])[:rows]] for g in groups]))
            kept, draws = kept.take(chosen), draws[chosen]
        return kept, count

    def id_type(self, name: str, sample: pa.ChunkedArray) -> IdType:
        if declared := _POSTGRES_ID_TYPES.get(self.columns[name]):
            return declared
        whole_floats = (
            pa.types.is_floating(sample.type) and pc.all(pc.equal(pc.floor(sample), sample)).as_py()
        )
        return "bigint" if pa.types.is_integer(sample.type) or whole_floats else "text"
