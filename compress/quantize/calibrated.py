"""Calibrating a float graph on sample images, and writing its quantized versions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice

import numpy as np
import torch
from numpy.typing import ArrayLike

from compress.graph.editing import Graph, Node
from compress.graph.observe import Images, activation_shapes, in_small_batches, total_macs
from compress.quantize.equalise import RegionFinder, equalise
from compress.quantize.layers import WeightedNode, find_layers
from compress.quantize.lower import lower
from compress.quantize.mixing import PASSES, Mixer, Unit, find_units
from compress.quantize.ranges import Grid, Span, measure_spans
from compress.quantize.rounding import Moments, Rounded, measure_moments, round_filters
from compress.quantize.sensitivity import channel_fisher, fit_grids
from compress.quantize.writing import write_quantized
from compress.runtime import step_cache
from compress.tasks.task import Task

BATCH, GRADIENT_IMAGES = 4, 64
NEGLIGIBLE = 1e-3  # the divergence, over all tensors together, that is not worth lowering


def quantize_weights(original: Graph, images: Images) -> Graph:
    """Return the graph with int8 weights and float compute: a quarter the size, at float speed."""
    graph = original.copy()
    layers = find_layers(graph, activation_shapes(graph, images))
    return write_quantized(graph, layers, _Rounder(graph, layers, images, {}))


class Calibrated:
    """A float graph prepared for integer kernels, with a uint8 grid for each activation.

    Construction does the slow work: lowering, measuring ranges and sensitivities, equalising
    channels, fitting grids and rounding weights. `write` is then cheap for any choice of units.
    """

    def __init__(self, original: Graph, images: Images, task: Task) -> None:
        shapes = activation_shapes(original, images)
        self._macs = total_macs(original, shapes)
        graph, limits = lower(original, shapes)
        shapes = activation_shapes(graph, images)
        self.graph, self.layers = graph, find_layers(graph, shapes)
        units = list(find_units(graph, shapes, self.layers))
        names = dict.fromkeys(name for unit in units for name in (*unit.inputs, unit.output))
        negligible = NEGLIGIBLE / max(1, len(names))
        parts = in_small_batches(images, shapes, BATCH)
        sample = list(islice(parts(), GRADIENT_IMAGES // len(next(iter(parts())))))

        regions = list(RegionFinder(graph, shapes, self.layers))
        axes = {name: region.axis for region in regions for name in region.tensors if name in names}
        ends = _cached_arrays("spans", partial(measure_spans, graph, names, axes, limits, parts))
        spans = {name: Span(*each) for name, each in ends.items()}
        axes |= {unit.output: unit.layer.channel_axis(shapes) for unit in units if unit.layer}
        half = sample[: len(sample) // 2 + 1]
        fisher = _cached_arrays("fisher", partial(channel_fisher, task, graph, axes, half))
        equalise(graph, regions, spans, fisher, negligible)

        bounded = {name for name, (_, high) in limits.items() if high < np.inf}
        bounded |= {unit.output for unit in units if unit.is_bounded}
        fit = partial(fit_grids, task, graph, spans, bounded, limits, negligible, sample)
        fitted = _cached_arrays("grids", fit)
        for unit in units:
            if unit.node.op in PASSES:
                fitted[unit.output] = fitted[unit.inputs[0]] * [1, 1, 0]
        self.grids = {key: Grid(float(step), int(zero)) for key, (step, zero, _) in fitted.items()}

        self._rounded = cache(_Rounder(graph, self.layers, images, self.grids))
        rounded = {unit: self._rounded(unit.layer, True) for unit in units if unit.layer}
        weight_noise = {u: float(np.sum(w.noise * fisher[u.output])) for u, w in rounded.items()}
        tensor_noise = {name: float(noise) for name, (*_, noise) in fitted.items()}
        self.mixer = Mixer(graph, shapes, units, tensor_noise, weight_noise)

    def write(self, integers: frozenset[Unit]) -> Graph:
        """Return the graph in which these units run on integers, and the rest in float."""
        return write_quantized(self.graph, self.layers, self._rounded, integers, self.grids)

    def integer_share(self, integers: frozenset[Unit]) -> float:
        """Return the share of the original graph's MACs that these units compute."""
        layers = (unit.layer for unit in integers if unit.layer)
        return sum(layer.macs for layer in layers if not layer.is_affine) / max(1, self._macs)

    def float_layers(self, integers: frozenset[Unit]) -> list[str]:
        """Return the names of the layers that are not among these units."""
        left = (unit.layer for unit in self.mixer.units if unit not in integers)
        return [each.weight.removesuffix(".weight") for each in left if each and not each.is_affine]


@dataclass(eq=False)
class _Rounder:
    """Rounds a layer's weights, for an integer kernel or for float compute."""

    graph: Graph
    layers: Mapping[Node, WeightedNode]
    images: Images
    grids: Mapping[str, Grid]

    def __call__(self, layer: WeightedNode, for_kernel: bool) -> Rounded:
        def work() -> dict[str, np.ndarray]:
            least = 1e-20
            if layer.bias and for_kernel:  # A nearly dead filter's bias would overflow int32.
                bias = np.abs(self.graph.constants[layer.bias])
                least += bias / self.grids[layer.input].step / 2**30
            filters, levels = layer.filters(self.graph), layer.levels(for_kernel)
            return round_filters(filters, self._moments[layer], levels, least)._asdict()

        return Rounded(**_cached_arrays(f"{layer.node.output} {for_kernel}", work))

    @cached_property
    def _moments(self) -> dict[WeightedNode, Moments]:
        return measure_moments(self.graph, list(self.layers.values()), self.images)


def _cached_arrays(name: str, work: Callable[[], Mapping[str, ArrayLike]]) -> dict[str, np.ndarray]:
    """Return the result of `work` through the step cache, which stores tensors, not arrays."""
    found = step_cache.part(name, lambda: {k: torch.tensor(np.array(v)) for k, v in work().items()})
    return {key: tensor.numpy() for key, tensor in found.items()}
