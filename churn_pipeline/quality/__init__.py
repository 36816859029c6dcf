"""Validation, drift and leakage."""
