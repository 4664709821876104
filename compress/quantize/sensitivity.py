"""How much a change in each activation moves the answers.

One backward pass measures every tensor at once: a small change d moves the answers by a divergence
of half the square of d times the gradient along a random direction, on average.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from compress.graph.editing import Graph
from compress.networks.interpreter import Interpreter
from compress.quantize.ranges import Grid, Span
from compress.tasks.task import Task

# A grid's range over the range that was seen. A wider one leaves room for unseen outliers.
# No two are in a simple ratio, which would put values on exact ties that CPUs round differently.
RANGE_FACTORS = tuple(math.exp(-0.187 * notch) for notch in range(-2, 6))
CLIPPING_WEIGHT = 3  # Outliers are rare, so a few images understate what clipping them costs.


def channel_fisher(
    task: Task, graph: Graph, axes: Mapping[str, int], batches: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the divergence that independent noise of variance 1 would cause, in each channel."""

    def measure(name: str, x: Tensor, gradient: Tensor) -> Tensor:
        # Zero is on the grid, so a value that a ReLU has zeroed takes no noise.
        return x.sign().mul_(gradient).square_().sum(_others(x, axes[name]))

    return _mean_over_images(task, graph, axes, batches, measure)


def fit_grids(
    task: Task,
    graph: Graph,
    spans: Mapping[str, Span],
    bounded: Collection[str],
    floored: Collection[str],
    negligible: float,
    batches: Sequence[np.ndarray],
) -> dict[str, tuple[float, int, float]]:
    """Return each tensor's step and zero point, and the divergence that they cause.

    The widest grid whose divergence is `negligible` is chosen, or else the one with the least.
    `bounded` tensors keep their exact range, and `floored` ones must keep its lower end.
    """

    def grid(name: str, factor: float) -> Grid:
        low, high = spans[name].low.min(), spans[name].high.max()
        low_factor = max(1, factor) if name in floored else factor
        return Grid.holding(float(low * low_factor), float(high * factor))

    def measure(name: str, x: Tensor, gradient: Tensor) -> Tensor:
        """Return the squared effect of rounding, then that of clipping at each range factor.

        Errors are summed over an image before squaring, since they add up in its flat parts.
        """
        step, zero = grid(name, 1)
        steps = x / step
        moves = torch.zeros(len(x), 1 + len(RANGE_FACTORS))
        moves[:, 0] = steps.round().sub_(steps).mul_(gradient).sum(_others(x, 0))
        low, high = -math.inf if name in floored or not zero else -zero, 255 - zero
        if name not in bounded:
            narrowest = steps.clamp(low * RANGE_FACTORS[-1], high * RANGE_FACTORS[-1])
            far = (narrowest != steps).nonzero(as_tuple=True)
            outliers, factors = steps[far][:, None], torch.tensor(RANGE_FACTORS)
            clipped = outliers.clamp(low * factors, high * factors) - outliers
            moves[:, 1:].index_add_(0, far[0], clipped * gradient[far][:, None])
        return (step * moves).square().sum(0)

    fitted = {}
    for name, measured in _mean_over_images(task, graph, spans, batches, measure).items():
        rounding, clipping = measured[0], np.resize(measured[1:], len(RANGE_FACTORS))
        options = {
            each: rounding * (each.step / grid(name, 1).step) ** 2 + CLIPPING_WEIGHT * harm
            for factor, harm in zip(RANGE_FACTORS, clipping, strict=True)
            if factor == 1 or name not in bounded
            for each in [grid(name, factor)]
        }
        best = min(options, key=lambda each: max(options[each], negligible))
        fitted[name] = *best, float(options[best])
    return fitted


def _mean_over_images(
    task: Task,
    graph: Graph,
    names: Collection[str],
    batches: Sequence[np.ndarray],
    measure: Callable[[str, Tensor, Tensor], Tensor],
) -> dict[str, np.ndarray]:
    """Return half the mean of `measure(name, activation, gradient)` for each named tensor.

    Every image counts as a close decision, since a network is sure of its training images, which
    would hide the noise.
    """
    network, random = Interpreter(graph), torch.Generator().manual_seed(0)
    totals = {name: np.zeros(1) for name in names}
    images = sum(map(len, batches))

    def add(name: str, x: Tensor, gradient: Tensor) -> None:
        totals[name] = totals[name] + measure(name, x, gradient).numpy() / (2 * images)

    def watch(name: str, x: Tensor) -> None:
        if name in names:
            x.requires_grad_().register_hook(partial(add, name, x.detach()))

    with torch.enable_grad():
        for each in batches:
            batch = torch.from_numpy(each).clone(memory_format=torch.channels_last)
            watch(graph.input, batch)
            logits = network(batch, watch).flatten(1)
            logits.backward(task.fisher_direction(logits, random, close=True))
    return totals


def _others(x: Tensor, axis: int) -> list[int]:
    return [other for other in range(x.ndim) if other != axis]
