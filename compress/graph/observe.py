"""Reading a graph's inner tensors, a few images at a time, so that memory stays flat."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from compress.graph.editing import Graph, Node
from compress.graph.session import open_session
from compress.runtime.parallel import cores

Images = Callable[[], Iterable[np.ndarray]]  # Each call starts a new pass over batches of input.
Shapes = dict[str, tuple[int, ...]]
MOST_ACTIVATIONS = 10**8  # the values that may be held at once


def observe(
    graph: Graph, names: Iterable[str], batches: Iterable[np.ndarray]
) -> Iterator[dict[str, np.ndarray]]:
    """Run the graph on each batch, and yield the values of the named tensors."""
    wanted = sorted(set(names))
    session = open_session(graph.write(wanted).SerializeToString(), cores())
    for batch in batches:
        yield dict(zip(wanted, session.run(None, {graph.input: batch}), strict=True))


def activation_shapes(graph: Graph, images: Images) -> Shapes:
    """Return the shape, at batch size 1, of every float tensor that depends on the image."""
    varying = {graph.input}
    for node in graph.nodes:
        if node.op != "Shape" and varying.intersection(node.inputs):
            varying.update(filter(None, node.outputs))
    tensors = next(observe(graph, varying, (batch[:1] for batch in images())))
    return {name: x.shape for name, x in tensors.items() if x.dtype == np.float32}


def in_small_batches(images: Images, shapes: Shapes, most: int) -> Images:
    """Split each batch into parts of at most `most` images, or fewer if activations are large."""
    size = np.clip(MOST_ACTIVATIONS // sum(map(math.prod, shapes.values())), 1, most)
    return lambda: (each[at : at + size] for each in images() for at in range(0, len(each), size))


def total_macs(graph: Graph, shapes: Shapes) -> int:
    """Count the MACs for one image, including products of two activations, as in attention."""

    def macs_per_output(node: Node) -> int:
        if node.op != "Conv":
            return shapes[node.inputs[0]][-1]
        return math.prod(shapes.get(node.inputs[1]) or graph.constants[node.inputs[1]].shape[1:])

    return sum(
        math.prod(shapes[node.output]) * macs_per_output(node)
        for node in graph.nodes
        if node.op in ("Conv", "Gemm", "MatMul") and node.inputs[0] in shapes
        if node.inputs[1] in shapes or node.inputs[1] in graph.constants
    )
