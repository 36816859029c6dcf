"""The rules that turn scores into a list."""
