"""Registration with the settings chosen from the data."""
