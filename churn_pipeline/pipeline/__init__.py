"""The cycle: `steps` lists it, and the other modules do each step's work."""
