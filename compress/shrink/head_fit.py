"""Fitting a new or moved head as a linear probe, before any training."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compress.data.views import Views
from compress.networks.head import head_of
from compress.networks.network import Network
from compress.tasks.task import NO_TARGET

PROBE_IMAGES = 640
SPREAD_FLOOR = 0.2  # of the mean spread, so that a nearly dead channel gets no huge weight


def probe_count(network: Network, views: Views) -> int:
    """Return the number of views that a linear probe is fitted on."""
    return min(len(views), max(PROBE_IMAGES, 4 * network.outputs))


def probe_views(network: Network, views: Views) -> tuple[Tensor, Tensor]:
    """Return the indices of the labelled views that a head is fitted on, and their labels."""
    labels = network.task.targets(views.probed.take(range(probe_count(network, views))))
    chosen = np.flatnonzero(labels != NO_TARGET)
    return torch.from_numpy(chosen), torch.from_numpy(labels[chosen])


def fit_head(network: Network, views: Views) -> Network:
    """Return a copy of the network whose head is fitted to the labels by logistic regression."""
    network = network.copy()
    head = head_of(network)
    chosen, labels = probe_views(network, views)
    batches: list[Tensor] = []

    def record(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
        batches.append(args[0].reshape(len(args[0]), head.weight[0].numel(), -1).mean(2))

    with head.register_forward_pre_hook(record):
        for batch in chosen.split(32):
            network.logits(network.render(views, batch.tolist()))
    features = torch.cat(batches)
    mean = features.mean(0) * (head.bias is not None)
    # The channels of an inner layer differ tenfold in scale, and the penalty would mute most.
    spread = (features - mean).square().mean(0).sqrt()
    scale = spread + SPREAD_FLOOR * spread.mean() + 1e-12
    scale = scale * ((features - mean) / scale).norm(dim=1).mean() + 1e-12
    features = (features - mean) / scale

    weight = torch.zeros(network.outputs, len(mean), requires_grad=True)
    bias = torch.zeros(network.outputs, requires_grad=head.bias is not None)
    solver = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Any:
        solver.zero_grad()
        fit = network.task.label_loss(F.linear(features, weight, bias), labels)
        total = (fit + 0.02 * (weight.square().sum() + bias.square().sum())) / len(labels)
        total.backward()
        return total

    solver.step(loss)
    with torch.no_grad():
        head.weight.copy_((weight / scale).view_as(head.weight))
        if head.bias is not None:
            head.bias.copy_(bias - weight @ (mean / scale))
    return replace(network, unfitted_head=False)
