"""Evening out the channels of activations, which share one int8 range.

Scaling a channel where it is made, and back where it is read, changes nothing in float as long as
only operators that commute with a positive scale lie between.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import numpy_helper

from compress.quantize.observe import Feed, observe

COMMUTING = {"Relu", "MaxPool", "AveragePool", "GlobalAveragePool", "Add"}
LARGEST_GAIN = 64


@dataclass
class Region:
    """The convs that write and read a set of tensors which must be scaled alike."""

    writers: list[onnx.NodeProto] = field(default_factory=list)
    readers: list[onnx.NodeProto] = field(default_factory=list)


def equalise(model: onnx.ModelProto, feeds: Iterable[Feed]) -> None:
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    regions = list(_regions(model.graph))
    if not regions:
        return
    read = [{reader.input[0] for reader in region.readers} for region in regions]
    spans: dict[str, np.ndarray] = {}
    for tensors in observe(model, sorted(set().union(*read)), feeds):
        for name, values in tensors.items():
            span = np.abs(values).max(axis=(0, *range(2, values.ndim)))
            spans[name] = np.maximum(span, spans.get(name, span))

    def scale(name: str, by: np.ndarray) -> None:
        values = numpy_helper.to_array(stored[name])
        by = by.reshape(by.shape + (1,) * (values.ndim - by.ndim))
        stored[name].CopyFrom(numpy_helper.from_array((values * by).astype(np.float32), name))

    for region, names in zip(regions, read, strict=True):
        span = np.max([spans[name] for name in names], axis=0)
        shapes = [stored[reader.input[1]].dims for reader in region.readers]
        # A depthwise reader has a scale for each channel and takes any gain. Any other must hold
        # the inverse gains in one filter's range, so it shares the burden.
        power = 1 if all(shape[1] == 1 for shape in shapes) else 0.5
        gain = np.minimum((span.max() + 1e-12) / (span + 1e-12), LARGEST_GAIN) ** power
        for writer in region.writers:
            for name in filter(None, writer.input[1:]):
                scale(name, gain)
        for reader, (filters, inputs, *_) in zip(region.readers, shapes, strict=True):
            by_group = 1 / gain.reshape(-1, inputs)
            scale(reader.input[1], by_group.repeat(filters // len(by_group), axis=0))


def _regions(graph: onnx.GraphProto) -> Iterator[Region]:
    users = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            users[name].append(node)
    maker = {name: node for node in graph.node for name in node.output}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    outputs = {value.name for value in graph.output}

    def is_own_conv(node: onnx.NodeProto) -> bool:
        """A conv whose weights are constants that nothing else reads."""
        weights = filter(None, node.input[1:])
        return node.op_type == "Conv" and all(w in stored and len(users[w]) == 1 for w in weights)

    seen: set[str] = set()
    for first in graph.node:
        if first.op_type != "Conv" or first.output[0] in seen:
            continue
        region, pending, closed = Region(), [first.output[0]], True
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            closed &= name in maker and name not in outputs
            touching = [(maker[name], region.writers)] if name in maker else []
            for node, side in touching + [(user, region.readers) for user in users[name]]:
                if is_own_conv(node):
                    side.append(node)
                elif node.op_type in COMMUTING:
                    pending += [*node.input, node.output[0]]
                else:
                    closed = False
        widths = {stored[writer.input[1]].dims[0] for writer in region.writers}
        if closed and region.readers and len(widths) == 1:
            yield region
