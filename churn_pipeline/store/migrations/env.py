"""Alembic's entry point. `storage.database` hands it the connection and the table prefix."""

from alembic import context

given = context.config.attributes
context.configure(
    connection=given["connection"], version_table=given["version_table"], transactional_ddl=True
)
with context.begin_transaction():
    context.run_migrations(prefix=given["prefix"], id_type=given["id_type"])
