"""From a customer table to a validated, ranked at-risk list."""
