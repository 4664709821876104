"""The values that each activation takes, and the uint8 grid that holds them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from compress.graph.editing import Graph
from compress.graph.observe import Images, observe
from compress.quantize.lower import Limits


class Span(NamedTuple):
    """The least and greatest value of each channel, or of a whole tensor."""

    low: np.ndarray
    high: np.ndarray

    def grid(self) -> "Grid":
        return Grid.holding(float(self.low.min()), float(self.high.max()))


class Grid(NamedTuple):
    """The quantization parameters of a uint8 tensor: its scale (`step`) and its zero point."""

    step: float
    zero: int

    @classmethod
    def holding(cls, low: float, high: float) -> "Grid":
        """Return the finest grid that covers the range, with zero exactly on it for padding."""
        low, high = min(low, 0), max(high, 0)
        step = max(high - low, 1e-6) / 255
        zero = int(np.clip(np.ceil(-low / step - 1e-3), 0, 255))
        return cls(max(step, high / max(1, 255 - zero)), zero)


def measure_spans(
    graph: Graph, names: Iterable[str], axes: dict[str, int], limits: Limits, images: Images
) -> dict[str, Span]:
    """Return the range of each named tensor over the images, clipped to its `limits`.

    A tensor that has a channel axis in `axes` gets a range for each channel.
    """
    spans: dict[str, Span] = {}
    for tensors in observe(graph, names, images()):
        for name, x in tensors.items():
            others = tuple(axis for axis in range(x.ndim) if axis != axes.get(name))
            low, high = x.min(others), x.max(others)
            before = spans.get(name, Span(low, high))
            spans[name] = Span(np.minimum(low, before.low), np.maximum(high, before.high))
    for name in limits.keys() & spans.keys():
        spans[name] = Span(*(np.clip(end, *limits[name]) for end in spans[name]))
    return spans
