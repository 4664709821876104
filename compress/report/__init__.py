"""A run's results, as data, as terminal output and as an HTML page."""
