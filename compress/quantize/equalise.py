"""Cross-layer equalisation of an activation's channels, which share one uint8 grid.

Scaling a channel where it is made, and back where it is read, changes nothing in float as long as
only operators that commute with a positive scale lie between.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from compress.graph.editing import Graph, Node
from compress.graph.observe import Shapes
from compress.quantize.layers import WeightedNode
from compress.quantize.lower import SCALED
from compress.quantize.ranges import Span

POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool"}
LARGEST_GAIN = 256
DENSE_POWER = 0.4  # A dense reader must hold the inverse gains within one filter's range.


@dataclass
class Region:
    """Tensors that must be scaled alike, and the constants that would do it."""

    axis: int
    tensors: set[str] = field(default_factory=set)
    writers: list[WeightedNode] = field(default_factory=list)
    readers: list[WeightedNode] = field(default_factory=list)
    terms: set[str] = field(default_factory=set)  # biases, and a norm's own scales
    clipped: set[str] = field(default_factory=set)


def equalise(
    graph: Graph,
    regions: list[Region],
    spans: dict[str, Span],
    fisher: dict[str, np.ndarray],
    negligible: float,
) -> None:
    """Scale the graph's constants, and `spans` and `fisher` along with them.

    A channel is raised only until its noise is `negligible`: any further, and images unlike those
    that were seen would overflow it for nothing.
    """
    for region in regions:
        names = region.tensors & spans.keys()
        reaches = [np.maximum(-spans[name].low, spans[name].high) + 1e-12 for name in names]
        room = np.max(reaches) / np.max(reaches, axis=0)
        noise = sum(fisher[name] * spans[name].grid().step ** 2 / 12 for name in names)
        needed = np.sqrt(noise * len(room) / negligible)
        for name in region.clipped & names:  # A ReLU6 must clip no more than it did.
            room = np.minimum(room, spans[name].high.max() / (spans[name].high + 1e-12)).clip(1)
        power = 1 if all(reader.depthwise for reader in region.readers) else DENSE_POWER
        gain = np.clip(np.minimum(room**power, needed), 1, LARGEST_GAIN)
        for name in names:
            spans[name] = Span(*(end * gain for end in spans[name]))
            fisher[name] = fisher[name] / gain**2
        for name in region.terms:
            graph.store(name, graph.constants[name] * gain)
        for layer in region.writers:
            rows = layer.filters(graph).reshape(len(gain), -1)
            graph.store(layer.weight, layer.stored(rows * gain[:, None]))
        for layer in region.readers:
            taps = math.prod(layer.shape[2:])
            filters = layer.filters(graph).reshape(layer.groups, -1, layer.shape[1], taps)
            graph.store(layer.weight, layer.stored(filters / gain.reshape(layer.groups, 1, -1, 1)))


class RegionFinder:
    """Iterates over the regions of a graph whose channels can be rescaled exactly."""

    def __init__(self, graph: Graph, shapes: Shapes, layers: dict[Node, WeightedNode]) -> None:
        self.graph, self.shapes, self.layers = graph, shapes, layers
        self.users, self.producers = graph.users(), graph.producers()

    def __iter__(self) -> Iterator[Region]:
        seen: set[str] = set()
        for layer in self.layers.values():
            if layer.input not in seen:
                region = Region(layer.channel_axis(self.shapes))
                if self._grow(region, layer.input):
                    yield region
                seen |= region.tensors

    def _grow(self, region: Region, start: str) -> bool:
        """Grow the region from `start`, and return whether weights bound it on every side."""
        channels = self.shapes[start][region.axis : region.axis + 1]
        pending, closed = [start], True
        while pending:
            if (name := pending.pop()) in region.tensors:
                continue
            region.tensors.add(name)
            closed &= name in self.producers and name != self.graph.output
            closed &= self.shapes[name][region.axis : region.axis + 1] == channels
            for node in filter(None, [self.producers.get(name), *self.users[name]]):
                writes = name in node.outputs
                if layer := self.layers.get(node):
                    closed &= layer.channel_axis(self.shapes) == region.axis
                    (region.writers if writes else region.readers).append(layer)
                    region.terms.update(node.inputs[2:] if writes else ())
                elif writes and (node.op == "LayerNormalization" or name.endswith(SCALED)):
                    closed &= region.axis == len(self.shapes[name]) - 1
                    region.terms.update(filter(None, node.inputs[1:]))
                elif name in (linked := self._scaled_alike(node, region)):
                    region.clipped.update(node.outputs if node.op == "Clip" else ())
                    pending += [each for each in linked if each in self.shapes]
                    region.terms.update(each for each in linked if each not in self.shapes)
                elif node.op != "Shape":
                    closed = False
        terms = (np.shape(self.graph.constants.get(name, 0)) for name in region.terms)
        return closed and all(shape == channels for shape in terms)

    def _scaled_alike(self, node: Node, region: Region) -> list[str]:
        """Return the node's operands and result that a per-channel scale passes through."""
        if node.op == "Add":
            return [*node.inputs, node.output]
        if node.op == "Mul":
            # One factor carries the scale, and a gate or a constant stays as it is.
            carriers = [n for n in node.inputs if n in self.shapes and not self._is_gate(n)]
            return [*carriers, node.output] if len(carriers) == 1 else []
        flattens = node.op in ("Flatten", "Reshape", "Squeeze") and (
            len(self.shapes[node.output]) == 2 and math.prod(self.shapes[node.inputs[0]][2:]) == 1
        )
        clips = self._ends(node)[:1] == [0] and not self._is_gate(node.output)
        passes = clips or node.op == "Relu" or (region.axis == 1 and (flattens or node.op in POOLS))
        return [node.inputs[0], node.output] if passes else []

    def _is_gate(self, name: str) -> bool:
        """Return whether the tensor comes from a sigmoid, or from a clip to between 0 and 1."""
        node = self.producers.get(name)
        return bool(node and (node.op in ("Sigmoid", "HardSigmoid") or self._ends(node) == [0, 1]))

    def _ends(self, node: Node) -> list[np.ndarray | None]:
        """Return the bounds of a Clip node, and an empty list for any other node."""
        return [self.graph.constants.get(name) for name in node.inputs[1:] if node.op == "Clip"]
