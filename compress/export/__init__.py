"""The ONNX file: writing it, checking it and running it."""
