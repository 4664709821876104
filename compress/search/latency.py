"""A model of latency, fitted to small graphs that are timed on the target.

It ranks pruned networks that would take seconds each to export. Whatever is reported is measured.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from compress.graph.standard import OPSET, finish
from compress.networks.structure import Layer
from compress.targets.cpu import Cpu
from compress.targets.target import Target, timed

IMAGE_CHANNELS = 4  # A layer that reads no more channels than this is the stem.
# How many more passes over a layer's output an activation such as HardSwish takes.
FLOAT_PASSES, INTEGER_PASSES = 1, 2.5


@dataclass(frozen=True)
class ConvShape:
    """The dimensions of a convolution in a benchmark graph."""

    inputs: int
    filters: int
    kernel: int
    resolution: int
    depthwise: bool = False
    smooth: bool = False

    @property
    def fan_in(self) -> int:
        return 1 if self.depthwise else self.inputs

    @property
    def parameters(self) -> int:
        return self.filters * self.fan_in * self.kernel**2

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

    rates: tuple[float, ...]  # milliseconds for a unit of each of `_features`
    integer: bool  # whether it models int8 kernels or float ones

    @classmethod
    def fit(cls, target: Target, integer: bool) -> Self:
        """Time the benchmark graphs on the target, and fit rates that are not negative.

        Each row is divided by its time, so that the fit minimises the relative error.
        """
        chains = _chains()
        graphs = [_graph(chain, integer) for chain in chains]
        times = np.array([latency.p50 for latency in timed(target, graphs)])
        work = np.array([sum(map(_features, chain)) for chain in chains]) / times[:, None]
        work, scale = work / work.max(axis=0), work.max(axis=0)
        used = np.ones(len(scale), dtype=bool)
        while True:
            rates = np.linalg.lstsq(work * used, np.ones(len(times)))[0] * used
            if rates.min() >= 0:
                return cls(tuple((rates / scale).tolist()), integer)
            used[rates.argmin()] = False

    def layer(self, layer: Work) -> float:
        passes = layer.smooth * (INTEGER_PASSES if self.integer else FLOAT_PASSES)
        return float(_features(layer, 1 + passes) @ self.rates)

    def __call__(self, layers: Iterable[Work]) -> float:
        return sum(map(self.layer, layers))


def reference_graph() -> bytes:
    """Return a small float graph, beside which models are timed to cancel the machine's drift."""
    return _graph(_chains()[4], integer=False)


def slowness(target: Target) -> float:
    """Return the target's latency, relative to one image on one core of this machine."""
    if target.name == "cpu":
        return target.batch / target.threads
    there, here = (timed(each, [reference_graph()])[0].p50 for each in (target, Cpu()))
    return there / here


def _features(layer: Work, passes: float = 1) -> np.ndarray:
    """Return a layer's dense, depthwise and stem MACs, its parameters, outputs and operators."""
    macs = np.zeros(3)
    macs[1 if layer.depthwise else 2 if layer.fan_in <= IMAGE_CHANNELS else 0] = layer.macs
    return np.array([*macs, layer.parameters, passes * layer.outputs, passes])


def _chains() -> list[list[ConvShape]]:
    """Return plain and inverted-bottleneck stacks, from large early maps to wide late ones."""
    chains = []
    stages = [(48, 16), (24, 16), (12, 32), (6, 80), (3, 160)]
    for (resolution, width), kernel in product(stages, (3, 5)):
        wide = width * (kernel + 1)
        block = [
            ConvShape(width, wide, 1, resolution),
            ConvShape(wide, wide, kernel, resolution, True),
            ConvShape(wide, width, 1, resolution),
        ]
        chains.append(3 * block)
    for resolution, width in [(32, 16), (16, 32), (8, 64), (4, 128)]:
        chains.append(4 * [ConvShape(width, width, 3, resolution)])
    stem = [ConvShape(IMAGE_CHANNELS, 32, 3, 64)]
    return [*chains, stem, 32 * [ConvShape(16, 16, 1, 4)], 4 * [ConvShape(512, 512, 1, 1)]]


def _graph(chain: list[ConvShape], integer: bool) -> bytes:
    """Return an ONNX file that runs these convolutions, with random weights."""
    random = np.random.default_rng(0)
    constants = {"step": np.float32(0.05), "zero": np.uint8(0), "weight_zero": np.int8(0)}
    nodes: list[NodeProto] = []

    def append(op: str, *others: str, **attributes: object) -> None:
        given = nodes[-1].output[0] if nodes else "images"
        nodes.append(helper.make_node(op, [given, *others], [f"x{len(nodes)}"], **attributes))  # type: ignore[arg-type]

    if integer:
        append("QuantizeLinear", "step", "zero")
    for at, conv in enumerate(chain):
        shape = conv.filters, conv.fan_in, conv.kernel, conv.kernel
        values = random.standard_normal(shape, np.float32) / float(np.prod(shape[1:])) ** 0.5
        constants[f"w{at}"] = np.int8(20 * values) if integer else values
        layout = {"pads": [conv.kernel // 2] * 4, "group": conv.filters if conv.depthwise else 1}
        if integer:
            grids = "step", "zero", f"w{at}", "step", "weight_zero", "step", "zero"
            append("QLinearConv", *grids, **layout)
        else:
            append("Conv", f"w{at}", **layout)
            append("Relu")
    if integer:
        append("DequantizeLinear", "step", "zero")
    append("GlobalAveragePool")
    if integer:  # Between these two, the runtime pools in integers, as it does in a real model.
        append("QuantizeLinear", "step", "zero")
        append("DequantizeLinear", "step", "zero")
    first, last = chain[0], chain[-1]
    input_shape = "n", first.inputs, first.resolution, first.resolution
    given = helper.make_tensor_value_info("images", TensorProto.FLOAT, input_shape)
    output_shape = "n", last.filters, 1, 1
    out = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, output_shape)
    used = {name for node in nodes for name in node.input}
    weights = [numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items() if k in used]
    graph = helper.make_graph(nodes, "chain", [given], [out], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    return finish(model).SerializeToString()
