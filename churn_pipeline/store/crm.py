"""The rows that the CRM writes, matched as a person would match them.

The view and the run share this SQL, so that they never disagree on whom to leave out.
"""

from dataclasses import dataclass

SUPPRESSIONS, CONTACTS, READINGS = "suppressions", "contacts", "date_readings"
DATE_COLUMNS = {SUPPRESSIONS: "until", CONTACTS: "contacted_on"}
NO_REAL_DATE = "1971-01-01"  # or earlier: how systems write a date that is empty
_ISO_DATE = "[1-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*"


@dataclass(frozen=True)
class CrmSql:
    """Pieces of SQL, in which `w` is the CRM's row."""

    dialect: str
    prefix: str
    has_text_ids: bool

    def plain_day(self, table: str) -> str:
        """Return the row's date if it is stored as one, and otherwise NULL."""
        written = f"w.{DATE_COLUMNS[table]}"
        if self.dialect != "sqlite":  # MySQL may hold 0000-00-00
            return f"CASE WHEN {written} > '{NO_REAL_DATE}' THEN {written} END"
        # SQLite takes anything for a date, and would read 2028 as a day in 4707 BC.
        day = f"substr({written}, 1, 10)"
        is_date = f"{written} GLOB '{_ISO_DATE}' AND date({day}, '+0 days') = {day}"
        is_date += f" AND {day} > '{NO_REAL_DATE}'"
        return f"CASE WHEN {is_date} THEN {day} END"

    def day(self, table: str) -> str:
        """Return the row's date, as a run has read it if need be. NULL keeps a customer out."""
        if self.dialect != "sqlite":
            return f"({self.plain_day(table)})"
        return (
            f"coalesce({self.plain_day(table)}, (SELECT day FROM {self.prefix}{READINGS}"
            f" WHERE written = CAST(w.{DATE_COLUMNS[table]} AS TEXT)))"
        )

    @property
    def has_id(self) -> str:
        if self.has_text_ids:
            return "trim(w.customer_id) <> ''"
        return "typeof(w.customer_id) = 'integer'" if self.dialect == "sqlite" else "1 = 1"

    def is_suppressed(self, on: str) -> str:
        return f"{self.has_id} AND coalesce({self.day(SUPPRESSIONS)} >= {on}, true)"

    def is_contacted(self, after: str, until: str = "'9999-12-31'") -> str:
        day = self.day(CONTACTS)
        return f"{self.has_id} AND coalesce({day} > {after} AND {day} <= {until}, true)"

    def leaves_in(self, table: str, condition: str) -> str:
        """Return a test that no row which meets `condition` is of the customer `c`.

        Within `condition`, `live` is the live run and `s` the state.
        """
        prefix = self.prefix
        rows = (
            f"FROM {prefix}{table} w, {prefix}state s JOIN {prefix}runs live"
            f" ON live.run_number = s.list_run_number WHERE {condition}"
        )
        if not self.has_text_ids:
            return f"NOT EXISTS (SELECT 1 {rows} AND w.customer_id = c.customer_id)"
        # An id that is some customer's very own means that customer, and no other who is alike.
        is_nobodys = (
            f"NOT EXISTS (SELECT 1 FROM {prefix}score_rows x WHERE"
            " x.run_number = s.list_run_number AND x.customer_id = trim(w.customer_id))"
        )
        ours, theirs = (self._folded(f"{side}.customer_id") for side in "cw")
        exact = self._none_equal("trim(c.customer_id)", "trim(w.customer_id)", rows)
        return f"{exact} AND {self._none_equal(ours, theirs, f'{rows} AND {is_nobodys}')}"

    def _folded(self, column: str) -> str:
        """Return an id without its case, its padding, and the zeros that a spreadsheet drops."""
        bare = f"lower(trim({column}))"
        return (
            f"ltrim({bare}, '0')" if self.dialect == "sqlite" else f"trim(LEADING '0' FROM {bare})"
        )

    def _none_equal(self, ours: str, theirs: str, rows: str) -> str:
        # Each is the form that its database runs once, and not once for each customer.
        if self.dialect == "postgresql":
            return f"NOT EXISTS (SELECT 1 {rows} AND {theirs} = {ours})"
        return f"{ours} NOT IN (SELECT {theirs} {rows})"


def crm_sql(dialect: str, prefix: str, id_type: str) -> CrmSql:
    is_typed = id_type in {"integer", "bigint"} or (dialect == "postgresql" and id_type != "text")
    return CrmSql(dialect, prefix, has_text_ids=not is_typed)
