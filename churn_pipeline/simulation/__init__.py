"""A simulated bank for the demo and the tests."""
