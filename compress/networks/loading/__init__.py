"""Building a network from a name, a checkpoint, a program or an ONNX file."""
