"""Validation, drift and leaks."""
