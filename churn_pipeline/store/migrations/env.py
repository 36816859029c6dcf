"""Alembic's entry point. `store.database` hands it the connection, and what revisions need."""

from alembic import context

given = dict(context.config.attributes)
context.configure(
    connection=given.pop("connection"),
    version_table=f"{given['prefix']}alembic_version",
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations(**given)
