"""Rounding a layer's weights so that their errors cancel on real inputs.

Weights are rounded one at a time, and those still to come make up for the error, as in GPTQ
(Frantar et al., 2023). What remains on average is taken out of the bias.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from compress.graph.editing import Graph
from compress.graph.observe import Images, observe
from compress.quantize.layers import WeightedNode

PATCHES, DEPTHWISE_PATCHES = 512, 128  # sampled from a batch
WIDEST = 4608  # inputs per filter. Wider ones average their errors out, and would take long.
DAMPING = 0.01
BLOCK = 64
# An error that is alike all over a picture survives pooling, so it counts this many times more.
IMAGE_MEAN_WEIGHT = 10


class Rounded(NamedTuple):
    """A layer's int8 weights, and the error that rounding leaves in each filter's output."""

    steps: np.ndarray  # int8, with one row for each filter
    scale: np.ndarray  # one for each filter
    shift: np.ndarray  # the mean error of each filter, which is added to its bias
    noise: np.ndarray  # the variance of the rest of its error


@dataclass
class Moments:
    """The first and second moments of the patches that each group of a layer's filters reads."""

    rows: int = 0
    total: Tensor | float = 0.0
    products: Tensor | float = 0.0  # only the squares, for a layer that is too wide

    def add(self, patches: Tensor, means: Tensor) -> None:
        """Accumulate a batch of patches. `means` holds the mean patch of each whole image."""
        self.rows += patches.shape[1]
        self.total += patches.sum(1)
        wide = patches.shape[2] > WIDEST
        weight = (IMAGE_MEAN_WEIGHT * patches.shape[1] / means.shape[1]) ** 0.5
        patches = torch.cat([patches, weight * (means - means.mean(1, keepdim=True))], 1)
        self.products += patches.square().sum(1) if wide else patches.mT @ patches


def measure_moments(
    graph: Graph, layers: Collection[WeightedNode], images: Images
) -> dict[WeightedNode, Moments]:
    """Run the graph on the images, and return the moments of each layer's input."""
    moments = {layer: Moments() for layer in layers}
    random = np.random.default_rng(0)
    for tensors in observe(graph, (layer.input for layer in layers), images()):
        for layer, each in moments.items():
            x = tensors[layer.input]
            patches, means = _patches(layer, x, random), _mean_patches(layer, x)
            each.add(torch.from_numpy(patches), torch.from_numpy(means))
    return moments


def round_filters(
    filters: np.ndarray, moments: Moments, levels: int, least_scale: np.ndarray | float = 1e-20
) -> Rounded:
    """Round each filter to integers from -`levels` to `levels`, with a scale of its own."""
    filters = filters.reshape(len(filters), -1)
    scale = np.maximum(np.abs(filters).max(1) / levels, least_scale).astype(np.float32)
    mean = torch.as_tensor(moments.total).double() / moments.rows
    products = torch.as_tensor(moments.products).double() / moments.rows
    exact = torch.from_numpy(filters / scale[:, None]).view(len(mean), -1, mean.shape[1]).mT
    if products.ndim == 2:
        errors = exact - exact.round()
        noise = (products - mean.square())[:, None].float() @ errors.square()
    else:
        covariance = products - mean[:, :, None] * mean[:, None]
        errors = _compensated(exact, _damped(covariance, mean, moments.rows), levels)
        noise = (errors * (covariance.float() @ errors)).sum(1)
    steps = (exact - errors).round().mT.reshape(filters.shape).numpy().astype(np.int8)
    shift = (mean[:, None].float() @ errors).flatten().numpy()
    return Rounded(steps, scale, shift * scale, noise.flatten().abs().numpy() * scale**2)


def _patches(layer: WeightedNode, x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a random sample of the layer's input patches, as groups x rows x inputs."""
    if layer.node.op != "Conv":
        rows = x.reshape(-1, x.shape[-1])
        return rows[random.permutation(len(rows))[:PATCHES]][None]
    given, kernel = layer.node.attributes, layer.shape[2:]
    top, left, bottom, right = given.get("pads", (0, 0, 0, 0))
    (down, across), (high, wide) = given.get("strides", (1, 1)), given.get("dilations", (1, 1))
    if top or left or bottom or right:
        x = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)))
    span = high * (kernel[0] - 1) + 1, wide * (kernel[1] - 1) + 1
    windows = sliding_window_view(x, span, (2, 3))[:, :, ::down, ::across, ::high, ::wide]
    grid = len(x), *windows.shape[2:4]
    most = DEPTHWISE_PATCHES if layer.depthwise else PATCHES
    images, ys, xs = np.unravel_index(random.permutation(math.prod(grid))[:most], grid)
    patches = windows[images, :, ys, xs]
    return np.ascontiguousarray(patches.reshape(len(images), layer.groups, -1).swapaxes(0, 1))


def _mean_patches(layer: WeightedNode, x: np.ndarray) -> np.ndarray:
    """Return each image's mean patch, as groups x images x inputs."""
    if layer.node.op != "Conv":
        return x.reshape(len(x), -1, x.shape[-1]).mean(1)[None]
    means = x.mean((2, 3)).repeat(math.prod(layer.shape[2:]), axis=1)
    return means.reshape(len(x), layer.groups, -1).swapaxes(0, 1)


def _damped(covariance: Tensor, mean: Tensor, rows: int) -> Tensor:
    """Return the covariance with a larger diagonal. The fewer the rows, the more is added."""
    inputs = covariance.shape[1]
    damping = (DAMPING + 0.05 * inputs / rows) * covariance.diagonal(dim1=1, dim2=2).mean(1).abs()
    damping += 1e-5 * mean.square().sum(1) + 1e-20
    return covariance + damping[:, None, None] * torch.eye(inputs)


def _compensated(exact: Tensor, covariance: Tensor, levels: int) -> Tensor:
    """Return each weight's rounding error, as groups x inputs x filters, like `exact`.

    The inputs with the most variance are rounded first, while many others can make up for them.
    """
    order = covariance.diagonal(dim1=1, dim2=2).argsort(dim=1, stable=True)[:, :, None]
    covariance = covariance.take_along_dim(order, 1).take_along_dim(order.mT, 2)
    factor = torch.linalg.cholesky(covariance)
    # Row i says how much of each later weight's error weight i can absorb.
    absorbs = (factor / factor.diagonal(dim1=1, dim2=2)[:, None]).mT.float().contiguous()
    errors = _round_in_turn(exact.take_along_dim(order, 1), absorbs, levels)
    return errors.take_along_dim(order.argsort(dim=1), 1)


def _round_in_turn(exact: Tensor, absorbs: Tensor, levels: int) -> Tensor:
    """Round from the last input to the first, pass each error on, and return the errors."""
    errors = torch.zeros(exact.shape)
    for end in range(exact.shape[1], 0, -BLOCK):
        block = slice(max(0, end - BLOCK), end)
        wanted = (exact[:, block] + absorbs[:, block, end:] @ errors[:, end:]).numpy()
        own, made = exact[:, block].numpy(), errors[:, block].numpy()
        within = absorbs[:, block, block].contiguous().numpy()
        for at in reversed(range(own.shape[1])):
            owed = (within[:, at : at + 1, at + 1 :] @ made[:, at + 1 :])[:, 0]
            made[:, at] = own[:, at] - np.rint(wanted[:, at] + owed).clip(-levels, levels)
    return errors
