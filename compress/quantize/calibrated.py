"""A float graph with all that is known of it from the calibration images, and its integer forms."""

from functools import cache
from itertools import islice

import numpy as np
import torch

from compress.export.editing import Graph
from compress.export.observe import Images, activation_shapes, total_macs
from compress.quantize.equalise import RegionFinder, equalise
from compress.quantize.layers import Layer, find_layers
from compress.quantize.lower import lower
from compress.quantize.mixing import PASSES, Mixer, Unit, find_units
from compress.quantize.ranges import measure_spans
from compress.quantize.rounding import Rounded, measure_moments, round_filters
from compress.quantize.sensitivity import channel_fisher, fit_grids
from compress.quantize.writing import write_quantized

GRADIENT_BATCHES = 8
NEGLIGIBLE = 1e-3  # the divergence, over all tensors together, that is not worth lowering


def quantize_weights(original: Graph, images: Images) -> Graph:
    """int8 weights with float compute: a quarter of the size, at float speed."""
    graph = original.copy()
    layers = find_layers(graph, activation_shapes(graph, images))
    moments = measure_moments(graph, layers.values(), images)

    def rounded(layer: Layer, for_kernel: bool) -> Rounded:
        return round_filters(layer.filters(graph), moments[layer], layer.levels(for_kernel))

    return write_quantized(graph, layers, rounded)


class Calibrated:
    def __init__(self, original: Graph, images: Images) -> None:
        shapes = activation_shapes(original, images)
        self._macs = total_macs(original, shapes)
        graph, limits = lower(original, shapes)
        shapes = activation_shapes(graph, images)
        self.graph, self.layers = graph, find_layers(graph, shapes)
        units = list(find_units(graph, shapes, self.layers))
        names = dict.fromkeys(name for unit in units for name in (*unit.inputs, unit.output))
        negligible = NEGLIGIBLE / max(1, len(names))
        sample = torch.from_numpy(np.concatenate(list(islice(images(), GRADIENT_BATCHES))))

        regions = list(RegionFinder(graph, shapes, self.layers))
        axes = {name: region.axis for region in regions for name in region.tensors if name in names}
        spans = measure_spans(graph, names, axes, limits, images)
        axes |= {unit.output: unit.layer.channel_axis(shapes) for unit in units if unit.layer}
        fisher = channel_fisher(graph, axes, sample[: len(sample) // 2 + 1])
        equalise(graph, regions, spans, fisher, negligible)

        bounded = {name for name, (_, high) in limits.items() if high < np.inf}
        bounded |= {unit.output for unit in units if unit.is_bounded}
        fitted = fit_grids(graph, spans, bounded, limits, negligible, sample)
        for unit in units:
            if unit.node.op in PASSES:
                fitted[unit.output] = fitted[unit.inputs[0]][0], 0
        self.grids = {name: grid for name, (grid, _) in fitted.items()}

        self._moments = measure_moments(graph, self.layers.values(), images)
        self._rounded = cache(self._round)
        weight_noise = {
            unit: float(np.sum(self._rounded(unit.layer, True).noise * fisher[unit.output]))
            for unit in units
            if unit.layer
        }
        tensor_noise = {name: noise for name, (_, noise) in fitted.items()}
        self.mixer = Mixer(graph, shapes, units, tensor_noise, weight_noise)

    def write(self, integers: frozenset[Unit]) -> Graph:
        return write_quantized(self.graph, self.layers, self._rounded, integers, self.grids)

    def integer_share(self, integers: frozenset[Unit]) -> float:
        """Of the original's MACs."""
        layers = (unit.layer for unit in integers if unit.layer)
        return sum(layer.macs for layer in layers if not layer.is_affine) / max(1, self._macs)

    def float_layers(self, integers: frozenset[Unit]) -> list[str]:
        left = (unit.layer for unit in self.mixer.units if unit not in integers)
        return [each.weight.removesuffix(".weight") for each in left if each and not each.is_affine]

    def _round(self, layer: Layer, for_kernel: bool) -> Rounded:
        # A nearly dead filter needs a wider scale, or its bias would overflow int32.
        bias = np.abs(self.graph.constants[layer.bias]) if layer.bias and for_kernel else 0
        least = bias / self.grids[layer.input].step / 2**30 + 1e-20
        filters = layer.filters(self.graph)
        return round_filters(filters, self._moments[layer], layer.levels(for_kernel), least)
