"""The user's tables and files, and their values in the types that the settings call for."""
