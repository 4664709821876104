"""Rewriting a float graph, exactly, into operators that have integer kernels.

HardSigmoid and BatchNorm have none. But a per-channel scale and shift is a depthwise 1x1 conv, and
clipping is what uint8 does anyway. Written so, HardSwish and SiLU also read their input through
weights, which lets `equalise` scale its channels.
"""

import numpy as np

from compress.graph.editing import Graph, Node
from compress.graph.observe import Shapes

SIGMOID_REACH = 6.3  # Beyond it, a sigmoid in 8 bits is 0 or 1.
SCALED = "/scaled"
Limits = dict[str, tuple[float, float]]


def lower(original: Graph, shapes: Shapes) -> tuple[Graph, Limits]:
    """Return the rewritten graph, and for some tensors the range outside which values act alike."""
    graph, limits = original.copy(), {}
    graph.nodes = [new for node in graph.nodes for new in _without_hard_swish(node)]
    users, producers, nodes = graph.users(), graph.producers(), []
    graph.unshare({"Conv"})
    for node in graph.nodes:
        x = node.inputs[0] if node.inputs else ""
        if _reads_tokens(graph, node, shapes) and producers[x].op != "LayerNormalization":
            # After GELU or attention nothing else could scale a channel, and a Mul costs little.
            node.inputs[0] = f"{node.output}{SCALED}"
            ones = graph.store(f"{node.output}/ones", np.ones(shapes[x][-1]))
            nodes.append(Node("Mul", [x, ones], node.inputs[:1]))
        is_map = len(shapes.get(x, ())) == 4
        if not (is_map and node.op in ("HardSigmoid", "Sigmoid", "BatchNormalization")):
            nodes.append(node)
            continue
        # A gate multiplies its own input, which then matters only where the gate is open.
        products = users[node.output]
        gates = bool(products) and users[x] == [node, *products] and products[0].op == "Mul"
        unit, result = np.ones(shapes[x][1]), f"{node.output}/a"
        if node.op == "BatchNormalization":
            weight, bias, mean, variance = (graph.constants[name] for name in node.inputs[1:])
            scale = weight / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
            nodes.append(_affine(graph, x, node.output, scale, bias - scale * mean))
        elif node.op == "Sigmoid":
            if gates:
                limits[x] = -SIGMOID_REACH, np.inf
                nodes.append(_affine(graph, x, result, unit, 0 * unit))
                node.inputs = [result]
            if users[x] == [node] or gates:
                limits[node.inputs[0]] = -SIGMOID_REACH, SIGMOID_REACH
            nodes.append(node)
        else:
            alpha, beta = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
            if gates:
                limits[x] = -beta / alpha, np.inf
            if users[x] == [node] and _absorb(graph, producers.get(x), alpha, beta):
                result = x
            else:
                nodes.append(_affine(graph, x, result, alpha * unit, beta * unit))
            ends = [graph.store("/0", 0), graph.store("/1", 1)]
            nodes.append(Node("Clip", [result, *ends], node.outputs))
    graph.nodes = nodes
    return graph, limits


def _reads_tokens(graph: Graph, node: Node, shapes: Shapes) -> bool:
    """Return whether the node is a linear layer that is applied to a sequence of tokens."""
    is_layer = node.op == "MatMul" and node.inputs[1] in graph.constants
    return is_layer and node.inputs[0] != graph.input and len(shapes.get(node.inputs[0], ())) > 2


def _without_hard_swish(node: Node) -> list[Node]:
    if node.op != "HardSwish":
        return [node]
    gate = Node("HardSigmoid", node.inputs, [f"{node.output}/g"], {"alpha": 1 / 6, "beta": 0.5})
    return [gate, Node("Mul", [*node.inputs, gate.output], node.outputs)]


def _affine(graph: Graph, x: str, y: str, scale: np.ndarray, shift: np.ndarray) -> Node:
    """Return a depthwise 1x1 conv that computes `y = scale * x + shift`."""
    stored = [graph.store(f"{y}/w", scale.reshape(-1, 1, 1, 1)), graph.store(f"{y}/b", shift)]
    return Node("Conv", [x, *stored], [y], {"group": len(scale)})


def _absorb(graph: Graph, conv: Node | None, alpha: float, beta: float) -> bool:
    """Fold a scale and shift into the conv before them, and return whether that was possible."""
    stored = [name for name in conv.inputs[1:] if name in graph.constants] if conv else []
    if not (conv and conv.op == "Conv" and len(stored) == 2):
        return False
    for name, shift in zip(stored, (0, beta), strict=True):
        graph.store(name, alpha * graph.constants[name] + shift)
    return True
