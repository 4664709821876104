"""Quantization-aware training: the quantized graph itself runs in the one training loop."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from compress.config.stages import Distill, Loss
from compress.data.views import Views
from compress.distill.stage import distill, prepare_teacher
from compress.graph.editing import Graph
from compress.networks.interpreter import Interpreter, rounded
from compress.networks.network import Network
from compress.runtime import distributed
from compress.runtime.clock import Clock

# How far an integer may move in one training step, in steps of its grid.
RATE = 0.01
BIAS_UNIT = 8  # for each square root of a filter's inputs
MOST_EPOCHS = 8
BATCH = 16


class Simulated(Interpreter):
    """A quantized graph as a trainable module.

    The parameters are changes to the integer weights and biases, which are rounded in each forward
    pass.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        producers = graph.producers()
        self.units: dict[str, tuple[float, float]] = {}  # each constant's step size and limit
        for node in graph.nodes:
            stored = [
                producers[name].inputs[0]
                for name in node.inputs[1:]
                if name in producers and producers[name].op == "DequantizeLinear"
            ]
            if stored and stored[0] in graph.constants:
                weights = graph.constants[stored[0]]
                bias_unit = BIAS_UNIT * math.sqrt(weights.size / len(graph.constants[stored[-1]]))
                units = (1, int(abs(weights).max())), (bias_unit, 2**30)
                self.units.update(zip(stored, units, strict=False))
        self.changes = nn.ParameterList(
            torch.zeros(graph.constants[name].shape) for name in self.units
        )

    def constants(self) -> dict[str, Tensor]:
        constants = super().constants()
        for (name, (unit, most)), change in zip(self.units.items(), self.changes, strict=True):
            constants[name] = rounded(constants[name] + unit * change).clamp(-most, most)
        return constants

    def as_graph(self) -> Graph:
        """Return the quantized graph with the trained integers."""
        graph, constants = self.graph.copy(), self.constants()
        for name in self.units:
            graph.store(name, constants[name].detach(), graph.constants[name].dtype.type)
        return graph


def fine_tune(
    graph: Graph, original: Network, views: Views, steps: int | None, clock: Clock
) -> tuple[Graph, int]:
    """Distill the float network into its quantized graph. Return the graph and the step count."""
    options = Distill(
        loss=Loss(kd=1),
        temperature=1,
        batch=max(BATCH, 2 * distributed.world_size()),
        learning_rate=RATE,
        steps=steps,
        views=0,
    )
    teacher = prepare_teacher(original, views, options, clock)
    student = replace(original, module=Simulated(graph), plans=())
    trained, explicit = distill(teacher, student, views, options, clock, most_epochs=MOST_EPOCHS)
    assert isinstance(trained.network.module, Simulated) and explicit.steps
    return trained.network.module.as_graph(), explicit.steps
