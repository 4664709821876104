"""Training a layer that has no BatchNorm as if it had one.

The optimiser moves an adjustment to the layer's weights, measured in spreads of its inputs and
outputs, and taken about the inputs' mean. That gives what a norm gives, one learning rate for
every layer, and costs no pass over the activations.
"""

from collections.abc import Collection, Iterable

import torch
from torch import Tensor, nn

from compress.networks.structure import Weighted
from compress.networks.trace import hooked

# A unit of adjustment in spreads of the output, as for filters of the scale that `norms` sets.
WEIGHT_UNIT, BIAS_UNIT = 12, 3
FLOOR = 0.05  # of the mean variance, so that a nearly dead channel takes no wild steps


class Adjustment(nn.Module):
    def __init__(self, name: str, layer: Weighted, inputs: Tensor, outputs: Tensor) -> None:
        super().__init__()
        self.name = name
        self.weight = layer.weight.detach().clone()
        self.bias = None if layer.bias is None else layer.bias.detach().clone()
        self.weight_change = nn.Parameter(torch.zeros_like(self.weight))
        self.bias_change = nn.Parameter(self.weight.new_zeros(len(self.weight)))

        def by_weight(values: Tensor) -> Tensor:
            """From a value an input channel to a value for each weight that reads it."""
            groups, kernel = getattr(layer, "groups", 1), [1] * (self.weight.ndim - 2)
            return values.view(groups, -1, *kernel).repeat_interleave(len(self.weight) // groups, 0)

        (variance, mean), (output_variance, _) = (_moments(layer, x) for x in (inputs, outputs))
        if self.bias is None:  # Nothing can make up for a shift of the mean.
            variance = variance + mean.square()
        self.mean = by_weight(mean)
        self.spread = _spread(output_variance)
        self.unit = self.spread.view(-1, *[1] * (self.weight.ndim - 1)) * by_weight(
            WEIGHT_UNIT / _spread(variance) / self.weight[0].numel() ** 0.5
        )

    def forward(self) -> dict[str, Tensor]:
        """The layer's parameters as they now stand, by their names in the network."""
        change = self.unit * self.weight_change
        tensors = {f"{self.name}.weight": self.weight + change}
        if self.bias is not None:
            shift = (change * self.mean).flatten(1).sum(1)
            own = BIAS_UNIT * self.spread * self.bias_change
            tensors[f"{self.name}.bias"] = self.bias + own - shift
        return tensors


@torch.no_grad()
def adjustments_for(module: nn.Module, layers: Collection[str], images: Tensor) -> list[Adjustment]:
    """One for each of `layers`, whose own parameters then stop training."""
    found = []

    def measure(name: str, layer: Weighted, args: tuple[Tensor, ...], output: Tensor) -> None:
        found.append(Adjustment(name, layer.requires_grad_(False), args[0], output))

    with hooked(module, layers, measure):
        module(images)
    return found


def adjusted(adjustments: Iterable[Adjustment]) -> dict[str, Tensor]:
    return {name: tensor for each in adjustments for name, tensor in each().items()}


def _moments(layer: Weighted, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's variance and mean."""
    rows = (values if isinstance(layer, nn.Linear) else values.movedim(1, -1)).flatten(0, -2)
    mean = rows.mean(0)
    return (rows - mean).square_().mean(0), mean


def _spread(variance: Tensor) -> Tensor:
    return (variance + FLOOR * variance.mean() + 1e-12).sqrt()
