"""Source tables, files, snapshots and labels."""
