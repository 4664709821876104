"""Which operators run as integers: the choice with the least time at a given price for noise.

An integer operator saves time and adds noise, and each border with float costs a conversion. That
is a minimum cut, so it is solved exactly. A higher price only ever moves operators to float.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import networkx as nx

from compress.graph.editing import Graph, Node
from compress.graph.observe import Shapes
from compress.quantize.layers import WeightedNode

# Operators with an integer kernel besides the layers; and those that pass integers through.
KERNELS = {"Add", "Mul", "Concat", "Sigmoid", "AveragePool", "GlobalAveragePool"}
PASSES = {"MaxPool", "Reshape", "Flatten", "Slice", "Transpose"}
# Rough nanoseconds. They only order the choices; the result is timed on the target.
SAVED_PER_MAC, SAVED_PER_WEIGHT, PER_CONVERSION, PER_ELEMENT = 0.012, 0.05, 3000, 0.6


@dataclass(frozen=True)
class Unit:
    """An operator that can run on integers, with any ReLU that its output grid replaces."""

    node: Node
    inputs: tuple[str, ...]  # its activations
    rectifier: Node | None
    layer: WeightedNode | None

    @property
    def output(self) -> str:
        return (self.rectifier or self.node).output

    @property
    def is_bounded(self) -> bool:
        """Whether the output grid must end where the values do, because the grid clips them."""
        return self.node.op == "Sigmoid" or bool(self.rectifier and self.rectifier.op == "Clip")

    @property
    def can_output_float(self) -> bool:
        """Whether the integer kernel can write a float result with no extra conversion."""
        return self.node.op in ("Gemm", "MatMul") and not self.rectifier


def find_units(graph: Graph, shapes: Shapes, layers: dict[Node, WeightedNode]) -> Iterator[Unit]:
    """Yield the operators of the graph that can run on integers."""
    users = graph.users()
    for node in graph.nodes:
        inputs = node.inputs if node.op in KERNELS else node.inputs[:1]
        known = node in layers or node.op in KERNELS | PASSES
        if known and len(node.outputs) == 1 and all(name in shapes for name in inputs):
            (after, *others) = users[node.output] or [node]
            ends = [graph.constants.get(name) for name in after.inputs[1:]]
            clips = after.op == "Clip" and ends[:1] == [0] and all(e is not None for e in ends)
            fuses = (clips or after.op == "Relu") and not others and node.op not in PASSES
            yield Unit(node, tuple(inputs), after if fuses else None, layers.get(node))


@dataclass(frozen=True)
class Mixer:
    """Chooses the units that run on integers, given the noise that each would add."""

    graph: Graph
    shapes: Shapes
    units: list[Unit]
    tensor_noise: dict[str, float]
    weight_noise: dict[Unit, float]

    def integers(self, price: float, mac_weight: float = 1) -> frozenset[Unit]:
        """Return the units to run on integers when a divergence of 1 costs `price` nanoseconds.

        At a price of 0, every layer is taken. `mac_weight` multiplies the value of a MAC, for a
        target that wants integers at any cost.
        """
        network = nx.DiGraph()

        def edge(start: object, end: object, cost: float = math.inf) -> None:
            network.add_edge(start, end, **{"capacity": round(cost)} if cost < math.inf else {})

        for unit in self.units:
            edge(
                "integer", unit, math.inf if unit.layer and not price else _saving(unit, mac_weight)
            )
            edge(unit, "float", price * self.weight_noise.get(unit, 0))
        for name, members in self._members().items():
            conversion = PER_CONVERSION + PER_ELEMENT * math.prod(self.shapes[name])
            edge(("some integer", name), "float", conversion + price * self.tensor_noise[name])
            edge("integer", ("some float", name), conversion)
            for member in members:
                edge(member, ("some integer", name))
                edge(("some float", name), member)
        _, (chosen, _) = nx.minimum_cut(network, "integer", "float")
        return frozenset(chosen.intersection(self.units))

    def noise(self, integers: frozenset[Unit]) -> float:
        """Return the predicted divergence from the float model, if these units run on integers."""
        members = self._members()
        weights = sum(self.weight_noise.get(unit, 0) for unit in self.units if unit in integers)
        quantized = (name for name in members if integers.intersection(members[name]))
        return weights + sum(self.tensor_noise[name] for name in quantized)

    def _members(self) -> dict[str, list[Unit | str]]:
        """Return the units that write or read each tensor. "float" stands for any other node."""
        unit_of = {node: unit for unit in self.units for node in (unit.node, unit.rectifier)}
        users, producers = self.graph.users(), self.graph.producers()
        members: dict[str, list[Unit | str]] = {}
        for name in self.tensor_noise:
            readers = [unit_of.get(node, "float") for node in users[name] if node.op != "Shape"]
            maker = unit_of.get(producers[name]) if name in producers else None
            is_free = maker and maker.can_output_float
            members[name] = (readers or ["float"]) + ([] if is_free else [maker or "float"])
        return members


def _saving(unit: Unit, mac_weight: float) -> float:
    """Return the nanoseconds that the unit is expected to save by running on integers."""
    if not (layer := unit.layer):
        return 0
    return mac_weight * SAVED_PER_MAC * layer.macs + SAVED_PER_WEIGHT * math.prod(layer.shape)
