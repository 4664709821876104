"""Converting between a file's two input types: normalised float NCHW, and uint8 NHWC pixels."""

import onnx
from onnx import TensorProto, helper

from compress.data.preprocess import Preprocess
from compress.graph.editing import Graph, Node

NORMALISED = "/normalised"


def taking_pixels(source: Graph, preprocess: Preprocess) -> Graph:
    """Return a copy of the graph that takes uint8 NHWC pixels and normalises them itself."""
    graph = _with_input(source, TensorProto.UINT8, [*preprocess.size, preprocess.channels])
    _rename(graph, graph.input, NORMALISED)
    scale, shift = (part.reshape(-1, 1, 1) for part in preprocess.affine())
    graph.nodes[:0] = [
        Node("Transpose", [graph.input], ["/planes"], {"perm": [0, 3, 1, 2]}),
        Node("Cast", ["/planes"], ["/floats"], {"to": TensorProto.FLOAT}),
        Node("Mul", ["/floats", graph.store("/scale", scale)], ["/scaled"]),
        Node("Add", ["/scaled", graph.store("/shift", shift)], [NORMALISED]),
    ]
    return graph


def taking_floats(source: Graph) -> Graph:
    """Return the graph with a float NCHW input, undoing `taking_pixels` if that was applied."""
    if not takes_pixels(source):
        return source
    _, height, width, channels = source.input_shape
    graph = _with_input(source, TensorProto.FLOAT, [channels, height, width])
    del graph.nodes[:4]
    _rename(graph, NORMALISED, graph.input)
    return graph


def takes_pixels(graph: Graph) -> bool:
    return NORMALISED in graph.producers()


def _with_input(source: Graph, kind: int, shape: list[int]) -> Graph:
    """Return a copy whose input has this element type, and this shape after the batch axis."""
    graph = source.copy()
    graph.shell = onnx.load_from_string(source.shell.SerializeToString())
    given = helper.make_tensor_value_info(graph.input, kind, ["batch", *shape])
    graph.shell.graph.input[0].CopyFrom(given)
    return graph


def _rename(graph: Graph, old: str, new: str) -> None:
    """Make every node that reads the tensor `old` read `new` instead."""
    for node in graph.nodes:
        node.inputs = [new if name == old else name for name in node.inputs]
