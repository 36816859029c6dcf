"""From a history and a date to the rows that a model learns from or scores."""
