"""Alembic migrations of the pipeline's own tables."""
