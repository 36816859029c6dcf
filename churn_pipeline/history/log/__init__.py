"""Logs of events and subscriptions, which hold their own past."""
