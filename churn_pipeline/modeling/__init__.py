"""Features, networks, calibration, metrics, inference and reasons."""
