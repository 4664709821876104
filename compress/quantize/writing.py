"""Writing a quantized graph in standard operators, which ONNX Runtime fuses as it loads."""

import math
from collections.abc import Callable, Collection, Mapping

import numpy as np
from onnx import TensorProto

from compress.graph.editing import Graph, Node
from compress.quantize.layers import WeightedNode
from compress.quantize.mixing import Unit
from compress.quantize.ranges import Grid
from compress.quantize.rounding import Rounded

SMALLEST = 256  # Below this many weights, scales and nodes cost what int8 saves.
# The smallest layers are the most fragile; this share of the weights stays float.
FLOAT_SHARE = 0.01


def write_quantized(
    source: Graph,
    layers: Mapping[Node, WeightedNode],
    rounded: Callable[[WeightedNode, bool], Rounded],
    integers: Collection[Unit] = (),
    grids: Mapping[str, Grid] = {},
) -> Graph:
    """Return a copy of the graph in which the units in `integers` run on integers.

    Other layers compute in float, and all but the smallest store int8 weights. `rounded(layer,
    for_kernel)` gives a layer's weights for either use.
    """
    graph = Graph([], dict(source.constants), source.shell)
    unit_of = {node: unit for unit in integers for node in (unit.node, unit.rectifier)}
    read = {name for unit in integers for name in unit.inputs}
    sizes = np.sort([math.prod(layer.shape) for layer in layers.values()] or [0])
    smallest = max(SMALLEST, sizes[np.searchsorted(sizes.cumsum(), FLOAT_SHARE * sizes.sum())])
    on_grid: dict[str, str] = {}

    def snap(name: str, values: str, result: str) -> None:
        """Add nodes that quantize `values` to the grid of `name`, and dequantize to `result`."""
        short, grid = f"/{len(on_grid)}", grids[name]
        step = graph.store(f"{short}s", grid.step)
        stored = [step, graph.store(f"{short}z", grid.zero, np.uint8)]
        graph.nodes.append(Node("QuantizeLinear", [values, *stored], [f"{short}q"]))
        graph.nodes.append(Node("DequantizeLinear", [f"{short}q", *stored], [result]))
        on_grid[name] = result

    for original in source.nodes:
        unit, layer = unit_of.get(original), layers.get(original)
        node = Node(original.op, [*original.inputs], [*original.outputs], original.attributes)
        if not unit:
            if layer and math.prod(layer.shape) >= smallest and not layer.is_affine:
                _store_for_float(graph, layer, rounded(layer, False))
            graph.nodes.append(node)
        elif original is unit.node:
            spare = _spare_channels(layer) if layer else 0
            for at, name in enumerate(unit.inputs):
                if spare:
                    pads = graph.store(f"{unit.output}/p", [0, 0, 0, 0, 0, spare, 0, 0], np.int64)
                    graph.nodes.append(Node("Pad", [name, pads], [padded := f"{pads}/x"]))
                    grids, name = {**grids, padded: grids[name]}, padded
                if name not in on_grid:
                    snap(name, name, f"{name}/d")
                node.inputs[at] = on_grid[name]
            if layer:
                _store_for_integers(graph, layer, rounded(layer, True), grids[layer.input])
            graph.nodes.append(node)
            if unit.output in read or not unit.can_output_float:
                node.outputs = [f"{unit.output}/f"]
                snap(unit.output, node.output, unit.output)
    return graph


def _spare_channels(layer: WeightedNode) -> int:
    """Return the number of zero channels to pad the layer's input with.

    A small conv on RGB is a third faster with a fourth channel, which its best kernel needs.
    """
    return int(layer.groups == 1 and layer.shape[1:] == (3, 3, 3) and layer.shape[0] % 8 == 0)


def _store_for_float(graph: Graph, layer: WeightedNode, weights: Rounded) -> None:
    """Store int8 weights that become float as the file loads.

    The runtime folds Cast and Mul into a constant, which it would not do for DequantizeLinear.
    """
    name, per_filter = layer.weight, (-1, *[1] * (len(layer.shape) - 1))
    del graph.constants[name]
    steps = graph.store(f"{name}/q", layer.stored(weights.steps), np.int8)
    scale = weights.scale.reshape(per_filter).swapaxes(0, layer.filter_axis)
    graph.nodes.append(Node("Cast", [steps], [f"{name}/f"], {"to": TensorProto.FLOAT}))
    graph.nodes.append(Node("Mul", [f"{name}/f", graph.store(f"{name}/s", scale)], [name]))
    _correct_bias(graph, layer, weights)


def _store_for_integers(graph: Graph, layer: WeightedNode, weights: Rounded, inputs: Grid) -> None:
    """Store int8 weights and an int32 bias, in the pattern that becomes an integer kernel."""

    def dequantized(name: str, axis: int, steps: np.ndarray, scale: np.ndarray) -> Node:
        del graph.constants[name]
        graph.constants[f"{name}/q"] = steps
        stored = [f"{name}/q", graph.store(f"{name}/s", scale)]
        graph.nodes.append(Node("DequantizeLinear", stored, [name], {"axis": axis}))
        return graph.nodes[-1]

    steps = layer.stored(weights.steps)
    if spare := _spare_channels(layer):
        steps = np.pad(steps, [(0, 0), (0, spare), (0, 0), (0, 0)])
    node = dequantized(layer.weight, layer.filter_axis, steps, weights.scale)
    node.inputs.append(graph.store(f"/{len(weights.scale)}zeros", 0 * weights.scale, np.int8))
    _correct_bias(graph, layer, weights)
    if layer.bias and layer.bias in layer.node.inputs:
        scale = weights.scale * np.float32(inputs.step)
        steps = (graph.constants[layer.bias] / scale).round().astype(np.int32)
        dequantized(layer.bias, 0, steps, scale)


def _correct_bias(graph: Graph, layer: WeightedNode, weights: Rounded) -> None:
    """Add the mean error of the rounded weights to the layer's bias."""
    if layer.bias:
        graph.store(layer.bias, graph.constants[layer.bias] + weights.shift)
