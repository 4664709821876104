"""Classifiers in PyTorch: building, loading and saving them, and reading their structure."""
