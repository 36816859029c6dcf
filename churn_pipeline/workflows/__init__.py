"""What users ask for, and the wiring behind it."""
