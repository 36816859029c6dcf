"""The pipeline's tables. `store.views` puts the CRM's views over them."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

from churn_pipeline.connections.row_keys import hidden_key

revision = "0001"
down_revision = None


NAME = sa.Text().with_variant(sa.String(255), "mysql")  # which cannot index text of any length


def upgrade(prefix: str, id_type: str, **_: Any) -> None:
    is_postgres = op.get_bind().dialect.name == "postgresql"
    id_types: dict[str, sa.types.TypeEngine[Any]] = {
        "integer": sa.Integer(),
        "bigint": sa.BigInteger(),
        "numeric": sa.Numeric() if is_postgres else NAME,
        "text": NAME,
        "uuid": sa.Uuid() if is_postgres else NAME,
    }
    _create_records(prefix)
    _create_customer_tables(prefix, id_types[id_type], is_postgres)


def _create(name: str, *columns: Any, **options: Any) -> None:
    # MySQL's usual collations would take "a", "A" and "a " for one id.
    is_mariadb = getattr(op.get_bind().dialect, "is_mariadb", False)
    exact = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
    if not any(isinstance(c, sa.PrimaryKeyConstraint) or c.primary_key for c in columns):
        columns = (*columns, *hidden_key(op.get_bind()))
    op.create_table(name, *columns, mysql_engine="InnoDB", mysql_collate=exact, **options)


def _required(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _create_records(prefix: str) -> None:
    moment = sa.DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), "mysql")
    _create(
        f"{prefix}state",
        _required("workspace", NAME, primary_key=True),
        _required("id_type", sa.Text),
        sa.Column("list_run_number", sa.Integer),
        sa.Column("champion", sa.Text),
        _required("pinned", sa.Boolean),
        sa.Column("history_label", sa.Text),
    )
    _create(
        f"{prefix}runs",
        _required("run_number", sa.Integer, primary_key=True),
        _required("run_id", NAME, unique=True),
        _required("as_of", sa.Date),
        _required("data_date", sa.Date),
        _required("status", sa.Text),
        _required("origin", sa.Text),
        _required("dry_run", sa.Boolean),
        _required("is_past", sa.Boolean),
        _required("is_expired", sa.Boolean, server_default=sa.false()),
        _required("validated", sa.Boolean),
        _required("snapshot_id", sa.Text),
        *_optional(sa.Text, "meaning", "model_version", "horizon", "message", "content_hash"),
        *_optional(sa.BigInteger, "source_rows", "leavers", "repeated_rows", "scored", "listed"),
        *_optional(sa.Double, "medium_from", "high_from", "expected_precision", "expected_recall"),
        *_optional(sa.Double, "value_at_risk", "control_share"),
        *_optional(sa.Integer, "controls", "follows", "cool_down_days"),
        *_optional(sa.JSON, "findings", "drift", "timings"),
        _required("started_at", moment),
        sa.Column("finished_at", moment),
        sqlite_autoincrement=True,
    )
    _create(
        f"{prefix}models",
        _required("model_version", NAME, primary_key=True),
        _required("status", sa.Text),
        _required("trigger", sa.Text),
        *_optional(sa.Double, "recall", "recall_low", "recall_high"),
        _required("reason", sa.Text),
        sa.Column("passed", sa.Boolean),
        *_optional(sa.Text, "judged_against", "replaced"),
        _required("checksum", sa.Text),
        _required("as_of", sa.Date),
        _required("trained_at", moment),
        sa.Column("promoted_at", moment),
    )
    _create(
        f"{prefix}training_requests",
        _required("request_number", sa.Integer, primary_key=True),
        _required("trigger", sa.Text),
        _required("reason", sa.Text),
        sa.Column("model_version", sa.Text),
        _required("requested_at", moment),
        *_optional(moment, "started_at", "closed_at"),
    )
    _create(
        f"{prefix}performance",
        _required("run_id", NAME, index=True),
        *(_required(name, sa.Date) for name in ("as_of", "measured_on")),
        *(_required(name, sa.Text) for name in ("model_version", "segment_by", "segment")),
        *_optional(sa.Double, "customers", "leavers", "listed", "recall", "precision", "lift"),
        *_optional(sa.Double, "effective_leavers", "predicted_rate", "actual_rate", "roc_auc"),
        _required("is_biased", sa.Boolean),
        sa.Column("decay", sa.Text),
    )
    _create(
        f"{prefix}forgotten",
        _required("digest", NAME, primary_key=True),
        _required("bucket", sa.Integer),
        _required("key_check", sa.Text),
    )
    _create(
        f"{prefix}alerts",
        _required("alert_number", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.Text),
        *(_required(name, sa.Text) for name in ("kind", "subject", "severity", "message")),
        _required("raised_at", moment),
        _required("reached", sa.JSON),
        *_optional(moment, "delivered_at", "resolved_at"),
    )


def _create_customer_tables(prefix: str, id_type: Any, is_postgres: bool) -> None:
    list_columns = [
        _required("rank", sa.Integer),
        *(
            sa.Column(f"{name}_{slot}", sa.Text)
            for name in ("reason", "reason_code", "action")
            for slot in (1, 2, 3)
        ),
        sa.Column("value_at_risk", sa.Double),
        _required("is_new", sa.Boolean),
        _required("is_control", sa.Boolean, server_default=sa.false()),
        _required("was_listed_before", sa.Boolean, server_default=sa.false()),
    ]
    for name, columns in (("score_rows", []), ("list_rows", list_columns)):
        # On PostgreSQL each run's partition is indexed after it is loaded, which is faster.
        key = [] if is_postgres else [sa.PrimaryKeyConstraint("run_number", "customer_id")]
        _create(
            f"{prefix}{name}",
            _required("run_number", sa.Integer),
            _required("customer_id", id_type),
            _required("probability", sa.Double),
            *columns,
            *key,
            postgresql_partition_by="LIST (run_number)",
            sqlite_with_rowid=False,
        )
    _create(
        f"{prefix}loads",
        _required("run_number", sa.Integer, primary_key=True, autoincrement=False),
        _required("target", NAME, primary_key=True),
        _required("part", sa.Integer, primary_key=True),
        _required("model_version", sa.Text),
        _required("row_count", sa.BigInteger),
    )
    _create(
        f"{prefix}departures",
        _required("customer_id", id_type),
        _required("left_on", sa.Date, index=True),
    )
    _create(
        f"{prefix}suppressions",
        _required("customer_id", id_type, index=True),
        sa.Column("until", sa.Date),
        sa.Column("reason", sa.Text),
    )
    _create(
        f"{prefix}contacts",
        _required("customer_id", id_type, index=True),
        _required("contacted_on", sa.Date),
    )
