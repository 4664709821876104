"""Quantizing an exported model to int8, and choosing among the precisions."""
