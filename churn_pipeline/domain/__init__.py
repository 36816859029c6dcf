"""Settings, decisions and errors. Nothing here does I/O."""
