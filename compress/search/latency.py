"""A model of float latency, fitted to small graphs that are timed on the target.

It ranks pruned networks that would take seconds each to export. Whatever is reported is measured.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from compress.graph.standard import OPSET, finish
from compress.networks.structure import Layer
from compress.targets.cpu import Cpu
from compress.targets.target import Target, timed


@dataclass(frozen=True)
class ConvShape:
    """The dimensions of a convolution in a benchmark graph."""

    inputs: int
    filters: int
    kernel: int
    resolution: int
    depthwise: bool = False

    @property
    def parameters(self) -> int:
        return self.filters * (1 if self.depthwise else self.inputs) * self.kernel**2

    @property
    def macs(self) -> int:
        return self.parameters * self.resolution**2

    @property
    def outputs(self) -> int:
        return self.filters * self.resolution**2


Work = Layer | ConvShape


@dataclass(frozen=True)
class LatencyModel:
    """A linear model of milliseconds. Calling it with layers returns their total."""

    rates: np.ndarray  # milliseconds for a unit of each of `_features`

    @classmethod
    def fit(cls, target: Target) -> Self:
        """Time the benchmark graphs on the target, and fit rates that are not negative.

        Each row is divided by its time, so that the fit minimises the relative error.
        """
        chains = _chains()
        times = np.array([latency.p50 for latency in timed(target, [_graph(c) for c in chains])])
        work = np.array([sum(map(_features, chain)) for chain in chains]) / times[:, None]
        work, scale = work / work.max(axis=0), work.max(axis=0)
        used = np.ones(len(scale), dtype=bool)
        while True:
            rates = np.linalg.lstsq(work * used, np.ones(len(times)))[0] * used
            if rates.min() >= 0:
                return cls(rates / scale)
            used[rates.argmin()] = False

    def layer(self, layer: Work) -> float:
        return float(self.rates @ _features(layer))

    def __call__(self, layers: Iterable[Work]) -> float:
        return sum(map(self.layer, layers))


def slowness(target: Target) -> float:
    """Return the target's latency, relative to one image on one core of this machine."""
    if target.name == "cpu":
        return target.batch / target.threads
    there, here = (timed(each, [_graph(_chains()[4])])[0].p50 for each in (target, Cpu()))
    return there / here


def _features(layer: Work) -> np.ndarray:
    """Return a layer's dense MACs, depthwise MACs, outputs and parameters, and a constant."""
    dense, depthwise = (0, layer.macs) if layer.depthwise else (layer.macs, 0)
    return np.array([dense, depthwise, layer.outputs, layer.parameters, 1], dtype=float)


def _chains() -> list[list[ConvShape]]:
    """Return plain and inverted-bottleneck stacks, from large early maps to wide late ones."""
    chains = []
    stages = [(48, 8), (24, 16), (12, 32), (6, 80), (3, 160)]
    for (resolution, width), kernel in product(stages, (3, 5)):
        wide = width * (kernel + 1)
        block = [
            ConvShape(width, wide, 1, resolution),
            ConvShape(wide, wide, kernel, resolution, True),
            ConvShape(wide, width, 1, resolution),
        ]
        chains.append(3 * block)
    for resolution, width in [(32, 16), (16, 32), (8, 64), (4, 128), (4, 16)]:
        chains.append(4 * [ConvShape(width, width, 3, resolution)])
    return [*chains, 4 * [ConvShape(512, 512, 1, 1)]]


def _graph(chain: list[ConvShape]) -> bytes:
    """Return an ONNX file that runs these convolutions, with random weights."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for at, conv in enumerate(chain):
        shape = conv.filters, 1 if conv.depthwise else conv.inputs, conv.kernel, conv.kernel
        values = random.standard_normal(shape, np.float32) / float(np.prod(shape[1:])) ** 0.5
        weights.append(numpy_helper.from_array(values, f"w{at}"))
        pads, group = [conv.kernel // 2] * 4, conv.filters if conv.depthwise else 1
        names = [f"x{at}", f"w{at}"], [f"y{at}"]
        nodes.append(helper.make_node("Conv", *names, pads=pads, group=group))
        nodes.append(helper.make_node("Relu", [f"y{at}"], [f"x{at + 1}"]))
    nodes.append(helper.make_node("GlobalAveragePool", [f"x{len(chain)}"], ["out"]))
    input_shape = "n", chain[0].inputs, chain[0].resolution, chain[0].resolution
    given = helper.make_tensor_value_info("x0", TensorProto.FLOAT, input_shape)
    out = helper.make_tensor_value_info("out", TensorProto.FLOAT, ["n", chain[-1].filters, 1, 1])
    graph = helper.make_graph(nodes, "chain", [given], [out], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    return finish(model).SerializeToString()
