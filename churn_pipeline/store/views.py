"""The views that the CRM reads. Columns are only ever added at the end, so grants survive."""

import sqlalchemy as sa

from churn_pipeline.domain.schema import LIST_COLUMNS, RESERVED_COLUMNS
from churn_pipeline.store.crm import CONTACTS, SUPPRESSIONS, CrmSql

_SCORED = """
    c.customer_id, c.probability,
    CASE WHEN c.probability >= r.high_from THEN 'high'
         WHEN c.probability >= r.medium_from THEN 'medium' ELSE 'low' END AS tier,
    r.horizon, r.as_of, r.run_id, r.model_version"""


def carried_columns(connection: sa.Connection, prefix: str) -> list[str]:
    columns = sa.inspect(connection).get_columns(f"{prefix}list_rows")
    return [c["name"] for c in columns if c["name"] not in (*LIST_COLUMNS, *RESERVED_COLUMNS)]


def write_views(connection: sa.Connection, crm: CrmSql) -> None:
    dialect, prefix = crm.dialect, crm.prefix
    quote = connection.dialect.identifier_preparer.quote_identifier
    listed = _SCORED + "".join(f", c.{name}" for name in LIST_COLUMNS[LIST_COLUMNS.index("rank") :])
    carried = "".join(f", c.{quote(name)}" for name in carried_columns(connection, prefix))
    with_run = f"c JOIN {prefix}runs r ON r.run_number = c.run_number"
    is_current = f"c.run_number = (SELECT list_run_number FROM {prefix}state)"
    # The day is the workspace's, whatever the reader's time zone, and never before the list's.
    minutes, days = "s.utc_offset_minutes", "live.cool_down_days"
    local_time = f"timezone('UTC', now()) + make_interval(mins => {minutes})"
    today = {
        "postgresql": f"greatest(date({local_time}), live.as_of)",
        "mysql": f"greatest(date(utc_timestamp() + INTERVAL {minutes} MINUTE), live.as_of)",
        "sqlite": f"max(date('now', {minutes} || ' minutes'), live.as_of)",
    }[dialect]
    cooled = {
        "postgresql": f"{today} - {days}",
        "mysql": f"{today} - INTERVAL {days} DAY",
        "sqlite": f"date({today}, -{days} || ' days')",
    }[dialect]
    views = {
        "scores": f"SELECT {_SCORED} FROM {prefix}score_rows {with_run} WHERE {is_current}",
        "at_risk": f"""
            SELECT {listed}{carried} FROM {prefix}list_rows {with_run}
            WHERE {is_current} AND NOT c.is_control
              AND {crm.leaves_in(SUPPRESSIONS, crm.is_suppressed(today))}
              AND {crm.leaves_in(CONTACTS, f"{days} > 0 AND {crm.is_contacted(cooled)}")}""",
        "at_risk_history": f"""
            SELECT {listed}, c.is_control, (
                SELECT min(n.as_of) FROM {prefix}runs n
                WHERE n.follows = c.run_number AND n.went_live
                  AND NOT EXISTS (
                    SELECT 1 FROM {prefix}list_rows l
                    WHERE l.run_number = n.run_number AND l.customer_id = c.customer_id)
            ) AS dropped_on{carried}
            FROM {prefix}list_rows {with_run} WHERE r.status = 'published'""",
    }
    for name, query in views.items():
        if dialect == "sqlite":
            connection.exec_driver_sql(f"DROP VIEW IF EXISTS {prefix}{name}")
        verb = "CREATE" if dialect == "sqlite" else "CREATE OR REPLACE"
        connection.exec_driver_sql(f"{verb} VIEW {prefix}{name} AS {query}")
