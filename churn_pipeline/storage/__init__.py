"""The pipeline's own tables, its model versions and publishing."""
