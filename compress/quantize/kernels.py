"""Which operators ONNX Runtime runs as integers, read from the graph that it makes of a file."""

from collections import Counter

from compress.graph.optimise import optimised

INTEGER = ("QLinear", "QGemm", "MatMulInteger", "NhwcMaxPool")
CONVERSIONS = {"QuantizeLinear", "DequantizeLinear"}
BOOKKEEPING = {"Reshape", "Flatten", "Transpose", "Shape", "Concat", "Squeeze", "Unsqueeze"}
BOOKKEEPING |= {"Slice", "Gather", "Split", "Expand", "Pad", "MaxPool"}  # They take either kind.


def operator_counts(model: bytes) -> dict[str, dict[str, int]]:
    """Return how often each operator occurs, under `integer`, `float` and `conversion`."""
    counts: dict[str, dict[str, int]] = {"integer": {}, "float": {}, "conversion": {}}
    found = Counter(node.op_type for node in optimised(model).graph.node)
    for op, count in found.most_common():
        if op in CONVERSIONS:
            counts["conversion"][op] = count
        elif op not in BOOKKEEPING:
            counts["integer" if op.startswith(INTEGER) else "float"][op] = count
    return counts
