"""Scoring how much each channel matters to the network's predictions on the user's images."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from compress.networks.network import Network
from compress.networks.trace import hooked
from compress.shrink.group import Group

# Logits are softened, because confident predictions on training images give almost no gradient.
TEMPERATURE = 4.0


def channel_importance(
    network: Network, groups: Sequence[Group], images: Tensor
) -> dict[str, Tensor]:
    """Return a score for each channel of each group: the Fisher information of a gate on it.

    The score estimates the divergence that replacing the channel by its mean would cause, and needs
    no labels. The mean is not counted because the refit restores it.
    """
    scores = {group.name: torch.zeros(group.width) for group in groups}
    gates: dict[str, Tensor] = {}
    random = torch.Generator().manual_seed(0)

    def gate(name: str, layer: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        x = args[0]
        axis = x.ndim - 1 if isinstance(layer, nn.Linear) else 1
        shape = [size if dim in (0, axis) else 1 for dim, size in enumerate(x.shape)]
        if name not in gates:
            gates[name] = torch.zeros(len(x), x.shape[axis], requires_grad=True)
        varying = x - x.mean([dim for dim in range(x.ndim) if dim != axis], keepdim=True)
        return x + gates[name].view(shape) * varying.detach(), *args[1:]

    readers = {name for group in groups for name in group.inputs}
    with hooked(network.module, readers, gate, before=True), torch.enable_grad():
        for batch in images.split(16) if groups else ():
            gates.clear()
            softened = network.module(batch) / TEMPERATURE
            direction = network.task.fisher_direction(softened, random)
            leaves = list(gates.values())
            gradients = torch.autograd.grad(softened, leaves, direction, materialize_grads=True)
            slopes = dict(zip(gates, gradients, strict=True))
            for group in groups:
                slope = torch.zeros(len(batch), group.width)
                for name, axis in group.inputs.items():
                    slope.index_add_(1, axis.channels, slopes[name][:, axis.positions])
                scores[group.name] += slope.square().sum(0) / len(images)
    return scores
