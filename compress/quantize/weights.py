"""int8 weights with float compute: a quarter of the size, at float speed."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from compress.export.graph import finish

SMALLEST = 256  # Below this many weights, scales and nodes cost what int8 saves.


def quantize_weights(float_model: bytes) -> bytes:
    """Store each weight as int8 with a scale a filter.

    Cast and Mul restore it. The runtime folds those as it loads, as it would not DequantizeLinear.
    """
    model = onnx.load_from_string(float_model)
    graph = model.graph
    axes = {
        node.input[1]: _filter_axis(node)
        for node in graph.node
        if node.op_type in ("Conv", "Gemm", "MatMul")
    }
    restoring = []
    for stored in list(graph.initializer):
        weight, name = numpy_helper.to_array(stored), stored.name
        if name not in axes or weight.dtype != np.float32 or weight.size < SMALLEST:
            continue
        others = tuple(axis for axis in range(weight.ndim) if axis != axes[name] % weight.ndim)
        scale = np.maximum(np.abs(weight).max(others, keepdims=True) / 127, np.float32(1e-20))
        stored.CopyFrom(
            numpy_helper.from_array((weight / scale).round().astype(np.int8), f"{name}.q")
        )
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.s"))
        restoring += [
            helper.make_node("Cast", [f"{name}.q"], [f"{name}.f"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.f", f"{name}.s"], [name]),
        ]
    for position, node in enumerate(restoring):
        graph.node.insert(position, node)
    return finish(model).SerializeToString()


def _filter_axis(node: onnx.NodeProto) -> int:
    transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
    return 0 if node.op_type == "Conv" or transposed else -1
