"""Profiling a table, comparing recipes, and the backtest's results."""
