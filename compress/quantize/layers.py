"""A graph's convs and linear layers, each seen as a matrix with one row for each filter."""

import math
from dataclasses import dataclass

import numpy as np

from compress.graph.editing import Graph, Node
from compress.graph.observe import Shapes


@dataclass(frozen=True)
class WeightedNode:
    """A Conv, Gemm or MatMul node whose weight is a constant."""

    node: Node
    bias: str | None  # A MatMul's is the constant of the Add that follows it.
    shape: tuple[int, ...]  # of the weight, with its filters first
    macs: int

    @property
    def input(self) -> str:
        return self.node.inputs[0]

    @property
    def weight(self) -> str:
        return self.node.inputs[1]

    @property
    def groups(self) -> int:
        return self.node.attributes.get("group", 1)

    @property
    def depthwise(self) -> bool:
        return self.shape[1] == 1 and self.groups == self.shape[0] > 1

    @property
    def is_affine(self) -> bool:
        """Whether the layer only scales and shifts each channel."""
        return self.shape[1:] == (1, 1, 1) and self.groups == self.shape[0]

    def levels(self, for_kernel: bool) -> int:
        """Return the number of quantization levels on each side of zero for the weights.

        Without VNNI, x86's dense kernels sum two uint8 x int8 products in 16 bits, which holds
        2 x 255 x 64. Its depthwise kernels widen each product first.
        """
        return 64 if for_kernel and not self.depthwise else 127

    @property
    def filter_axis(self) -> int:
        return _filter_axis(self.node)

    def filters(self, graph: Graph) -> np.ndarray:
        """Return the weight with its filters on the first axis."""
        return graph.constants[self.weight].swapaxes(0, self.filter_axis)

    def stored(self, filters: np.ndarray) -> np.ndarray:
        """Convert a weight with its filters first to the layout that the operator reads."""
        return filters.reshape(self.shape).swapaxes(0, self.filter_axis)

    def channel_axis(self, shapes: Shapes) -> int:
        """Return the channel axis of the layer's input, which is also that of its output."""
        return 1 if self.node.op == "Conv" else len(shapes[self.input]) - 1


def find_layers(graph: Graph, shapes: Shapes) -> dict[Node, WeightedNode]:
    """Return the graph's layers, by node.

    The graph is changed so that each layer has its own weight and bias, which can then be edited.
    """
    graph.unshare({"Conv", "Gemm", "MatMul", "Add", "LayerNormalization"})
    users, layers = graph.users(), {}
    for node in graph.nodes:
        if not _is_layer(graph, node) or node.inputs[0] not in shapes:
            continue
        weight = graph.constants[node.inputs[1]]
        shape = weight.swapaxes(0, _filter_axis(node)).shape
        if node.op != "MatMul":
            given = graph.constants.get("".join(node.inputs[2:]), 0)
            values = np.broadcast_to(np.ravel(given), shape[:1])
            bias: str | None = graph.store(f"{node.inputs[1]}/b", values)
            node.inputs[2:] = [f"{node.inputs[1]}/b"]
        else:
            added = [name for user in users[node.output] for name in user.inputs]
            is_sum = [user.op for user in users[node.output]] == ["Add"]
            biases = (n for n in added if np.shape(graph.constants.get(n, 0)) == shape[:1])
            bias = next(biases, None) if is_sum else None
        macs = math.prod(shapes[node.output]) * math.prod(shape[1:])
        layers[node] = WeightedNode(node, bias, shape, macs)
    return layers


def _filter_axis(node: Node) -> int:
    return int(node.op != "Conv" and not node.attributes.get("transB"))


def _is_layer(graph: Graph, node: Node) -> bool:
    ranks = {"Conv": 4, "Gemm": 2, "MatMul": 2}
    if node.op not in ranks or not all(n in graph.constants for n in node.inputs[1:] if n):
        return False
    given = node.attributes
    plain = given.get("alpha", 1) == given.get("beta", 1) == 1 and not given.get("transA")
    return plain and graph.constants[node.inputs[1]].ndim == ranks[node.op]
