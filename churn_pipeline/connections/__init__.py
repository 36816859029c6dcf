"""Databases and files, with Arrow going in and out."""
