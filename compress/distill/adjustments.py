"""Training a layer that has no BatchNorm as if it had one.

The optimiser updates an additive change to the layer's weights, not the weights themselves. The
change is scaled by the standard deviations of the layer's inputs and outputs, and centred on the
inputs' mean. As with a norm, one learning rate then suits every layer, but no pass over the
activations is needed.
"""

from collections.abc import Collection, Iterable

import torch
from torch import Tensor, nn

from compress.networks.structure import Weighted
from compress.networks.trace import hooked

# A unit of change, in standard deviations of the output. It matches `norms.FILTER_RMS`.
WEIGHT_UNIT, BIAS_UNIT = 12, 3
FLOOR = 0.05  # of the mean variance, so that a nearly dead channel takes no wild steps


class Adjustment(nn.Module):
    """The trainable change to one layer, scaled by a sample of its `inputs` and `outputs`."""

    def __init__(self, name: str, layer: Weighted, inputs: Tensor, outputs: Tensor) -> None:
        super().__init__()
        self.name = name
        self.weight = layer.weight.detach().clone()
        self.bias = None if layer.bias is None else layer.bias.detach().clone()
        self.weight_change = nn.Parameter(torch.zeros_like(self.weight))
        self.bias_change = nn.Parameter(self.weight.new_zeros(len(self.weight)))

        def by_weight(values: Tensor) -> Tensor:
            """Expand a value for each input channel to a value for each weight that reads it."""
            groups, kernel = getattr(layer, "groups", 1), [1] * (self.weight.ndim - 2)
            return values.view(groups, -1, *kernel).repeat_interleave(len(self.weight) // groups, 0)

        (variance, mean), (output_variance, _) = (_moments(layer, x) for x in (inputs, outputs))
        if self.bias is None:  # Nothing can make up for a shift of the mean.
            variance = variance + mean.square()
        self.mean = by_weight(mean)
        self.std = _std(output_variance)
        self.unit = self.std.view(-1, *[1] * (self.weight.ndim - 1)) * by_weight(
            WEIGHT_UNIT / _std(variance) / self.weight[0].numel() ** 0.5
        )

    def forward(self) -> dict[str, Tensor]:
        """Return the layer's adjusted parameters, by their names in the network."""
        change = self.unit * self.weight_change
        tensors = {f"{self.name}.weight": self.weight + change}
        if self.bias is not None:
            shift = (change * self.mean).flatten(1).sum(1)
            own = BIAS_UNIT * self.std * self.bias_change
            tensors[f"{self.name}.bias"] = self.bias + own - shift
        return tensors


@torch.no_grad()
def adjustments_for(module: nn.Module, layers: Collection[str], images: Tensor) -> list[Adjustment]:
    """Return an adjustment for each of `layers`, and freeze those layers' own parameters."""
    found = []

    def measure(name: str, layer: Weighted, args: tuple[Tensor, ...], output: Tensor) -> None:
        found.append(Adjustment(name, layer.requires_grad_(False), args[0], output))

    with hooked(module, layers, measure):
        module(images)
    return found


def adjusted(adjustments: Iterable[Adjustment]) -> dict[str, Tensor]:
    """Return the adjusted parameters of all the layers, by name."""
    return {name: tensor for each in adjustments for name, tensor in each().items()}


def _moments(layer: Weighted, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's variance and mean."""
    rows = (values if isinstance(layer, nn.Linear) else values.movedim(1, -1)).flatten(0, -2)
    mean = rows.mean(0)
    return (rows - mean).square_().mean(0), mean


def _std(variance: Tensor) -> Tensor:
    return (variance + FLOOR * variance.mean() + 1e-12).sqrt()
