"""The schema of the options that users give."""
