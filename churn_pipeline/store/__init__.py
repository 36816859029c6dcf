"""The pipeline's own tables, their migrations, and publishing."""
