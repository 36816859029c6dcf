"""What leaves the pipeline for people to read."""
