"""The search for the best student within a budget. It uses the same stages as explicit recipes."""
