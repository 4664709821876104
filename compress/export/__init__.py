"""Writing, checking and running the exported ONNX file."""
