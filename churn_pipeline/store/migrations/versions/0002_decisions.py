"""Decisions get a table, runs get a kind, and 0.1.0's departures become observations.

Tables become fit for replication, and on PostgreSQL the lists move into one table.

MySQL commits each change of a table by itself, so every step here can be repeated.
"""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

from churn_pipeline.connections.row_keys import hidden_key, identify_rows
from churn_pipeline.domain.errors import UsageError

revision = "0002"
down_revision = "0001"

_WITHOUT_KEY = r"performance|departures|suppressions|contacts|score_rows(_\d+)?"

_VIEWS = """
    SELECT ev_class::regclass::text FROM pg_depend JOIN pg_rewrite ON objid = pg_rewrite.oid
    WHERE refobjid IN (SELECT relid FROM pg_partition_tree(to_regclass(:name)))"""
_GRANTS = """
    SELECT concat_ws(' ', 'GRANT', privilege_type, 'ON', CAST(:name AS text), 'TO',
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass(:name || '_parted')"""


def upgrade(prefix: str, today: date, history_days: int, **_: Any) -> None:
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        _join_lists(connection, prefix)
    for name in sa.inspect(connection).get_table_names():
        if re.fullmatch(rf"{prefix}({_WITHOUT_KEY})", name):
            identify_rows(connection, sa.table(name))
    _change_tables(connection, prefix)
    identify_rows(connection, sa.table(f"{prefix}imported_departures"))
    runs, models, decisions, performance = (
        sa.Table(prefix + name, sa.MetaData(), autoload_with=connection)
        for name in ("runs", "models", "decisions", "performance")
    )
    found = connection.execute(runs.select().order_by("run_number")).all()
    if not found:
        return
    ahead, seen = _dated_ahead(found, today), _went_live(found)
    for run in found:
        is_real = not (run.is_past or run.run_number in ahead)
        kind = "dry" if run.dry_run else "live" if is_real else "replay"
        went_live = run.run_number in seen and run.run_number not in ahead
        connection.execute(
            runs.update().filter_by(run_id=run.run_id).values(kind=kind, went_live=went_live)
        )
    future = {run.as_of for run in found if run.run_number in ahead}
    connection.execute(
        performance.delete().where(
            performance.c.measured_on.in_(future) | performance.c.as_of.in_(future)
        )
    )

    kept = [run.as_of for run in found if run.validated and not run.is_expired]
    kept = [day for day in kept if day not in future] or [today]
    oldest_list = min(
        (r.as_of for r in found if r.run_number in seen and not r.is_expired), default=today
    )
    decided = [
        ("upgraded", "", "0001"),
        # A number that was lowered just before the upgrade has not been accepted either.
        ("history_days", "", str(max(history_days, (max(kept) - oldest_list).days))),
        *(
            ("barred", model.model_version, "it was trained for a date that had not come")
            for model in connection.execute(models.select())
            if model.as_of in future and model.as_of > model.trained_at.date()
        ),
    ]
    connection.execute(decisions.delete())
    made = {
        "after_run": found[-1].run_number,
        "made_at": datetime.now(UTC),
        "made_by": "the upgrade",
    }
    connection.execute(
        decisions.insert(),
        [{"kind": kind, "subject": of, "detail": detail} | made for kind, of, detail in decided],
    )
    connection.exec_driver_sql(f"DELETE FROM {prefix}imported_departures")
    connection.exec_driver_sql(f"""
        INSERT INTO {prefix}imported_departures (customer_id, left_on, run_number)
        SELECT d.customer_id, d.left_on, night.run_number FROM {prefix}departures d JOIN (
            SELECT as_of, max(run_number) AS run_number FROM {prefix}runs
            WHERE kind = 'live' AND validated GROUP BY as_of
        ) night ON night.as_of = d.left_on""")


def _change_tables(connection: sa.Connection, prefix: str) -> None:
    inspector = sa.inspect(connection)
    added: list[tuple[str, sa.Column[Any]]] = [
        ("runs", sa.Column("kind", sa.Text)),
        ("runs", sa.Column("went_live", sa.Boolean, nullable=False, server_default=sa.false())),
        ("runs", sa.Column("is_retracted", sa.Boolean, nullable=False, server_default=sa.false())),
        ("runs", sa.Column("movement", sa.JSON)),
        ("state", sa.Column("utc_offset_minutes", sa.Integer, nullable=False, server_default="0")),
        ("performance", sa.Column("cache_key", sa.Text)),
        ("state", sa.Column("revision", sa.Text)),
    ]
    for table, column in added:
        if column.name not in [known["name"] for known in inspector.get_columns(prefix + table)]:
            op.add_column(prefix + table, column)
    moment = sa.DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), "mysql")
    is_mariadb = getattr(connection.dialect, "is_mariadb", False)
    options: dict[str, Any] = {
        "if_not_exists": True,
        "mysql_engine": "InnoDB",
        "mysql_collate": "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin",
    }
    op.create_table(
        f"{prefix}decisions",
        sa.Column("decision_number", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("kind", "subject", "detail")),
        sa.Column("after_run", sa.Integer, nullable=False),
        sa.Column("since", sa.Date),
        sa.Column("made_at", moment, nullable=False),
        sa.Column("made_by", sa.Text, nullable=False),
        **options,
    )
    op.create_table(
        f"{prefix}date_readings",
        sa.Column("written", sa.String(255), primary_key=True),
        sa.Column("day", sa.Date, nullable=False),
        **options,
    )
    op.create_table(
        f"{prefix}imported_departures",
        sa.Column("customer_id", inspector.get_columns(f"{prefix}departures")[0]["type"]),
        sa.Column("left_on", sa.Date, nullable=False),
        sa.Column("run_number", sa.Integer, nullable=False),
        *hidden_key(connection),
        **options,
    )


def _join_lists(connection: sa.Connection, prefix: str) -> None:
    """With a partition for each list, every query on a view would lock them all.

    Dropping the partitions here could take more locks than the server has, so `Tables` does that
    afterwards, one by one.
    """
    name = f"{prefix}list_rows"
    kind = f"SELECT relkind FROM pg_class WHERE oid = '{name}'::regclass"
    if connection.exec_driver_sql(kind).scalar() == "p":
        _require_no_other_views(connection, prefix)
        connection.exec_driver_sql(f"""
            CREATE TABLE {name}_joined (LIKE {name} INCLUDING DEFAULTS);
            INSERT INTO {name}_joined SELECT * FROM {name};
            ALTER TABLE {name}_joined
                ADD CONSTRAINT {name}_pkey PRIMARY KEY (run_number, customer_id);
            ANALYZE {name}_joined;
            -- Readers wait only from here. These lock the views first, as they do, or one of
            -- them could end the upgrade with a deadlock.
            ALTER VIEW IF EXISTS {prefix}scores RESET (check_option);
            ALTER VIEW IF EXISTS {prefix}at_risk RESET (check_option);
            ALTER VIEW IF EXISTS {prefix}at_risk_history RESET (check_option);
            ALTER TABLE {name} RENAME TO {name}_parted;
            ALTER TABLE {name}_joined RENAME TO {name}""")
        for grant in connection.scalars(sa.text(_GRANTS), {"name": name}).all():
            connection.execute(sa.text(grant.replace(":", r"\:")))


def _require_no_other_views(connection: sa.Connection, prefix: str) -> None:
    own = [prefix + view for view in ("scores", "at_risk", "at_risk_history")]
    found = connection.scalars(sa.text(_VIEWS), {"name": f"{prefix}list_rows"})
    if others := sorted({*found} - {*own}):
        raise UsageError(
            f"The upgrade rebuilds {prefix}list_rows, which {', '.join(others)} reads directly, so "
            f"nothing was changed. Base that on {prefix}at_risk_history, or drop it for now."
        )


def _dated_ahead(runs: Sequence[Any], today: date) -> set[int]:
    """Return the runs whose date has not come, or had not when a later run began."""
    ahead, limit = set(), today
    for run in reversed(runs):
        if run.as_of > today or run.as_of > max(limit, run.started_at.date()):
            ahead.add(run.run_number)
        elif not (run.dry_run or run.is_past):
            limit = min(limit, run.as_of)
    return ahead


def _went_live(runs: Sequence[Any]) -> set[int]:
    """Return the runs whose lists the CRM has seen, a replay of the live list's date included."""
    seen, live = set(), None
    for run in (run for run in runs if run.status == "published"):
        is_stored = run.snapshot_id != run.run_id
        if not run.is_past or (
            is_stored
            and (not live or run.as_of > live.as_of or run.snapshot_id == live.snapshot_id)
        ):
            seen.add(run.run_number)
            live = run
    return seen
