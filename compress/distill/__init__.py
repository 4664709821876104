"""Training a student on a weighted sum of loss terms."""
