"""Decisions get a table, runs get a kind, and 0.1.0's departures become observations.

MySQL commits each change of a table by itself, so every step here can be repeated.
"""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0002"
down_revision = "0001"


def upgrade(prefix: str, today: date, history_days: int, **_: Any) -> None:
    connection = op.get_bind()
    _change_tables(connection, prefix)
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
        **options,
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
