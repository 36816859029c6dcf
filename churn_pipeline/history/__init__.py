"""What the source showed on each date, and who has left since."""
