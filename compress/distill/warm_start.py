"""Closed-form preparation of a network for training, which saves the first epochs."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from compress.data.views import Views
from compress.networks.head import head_of
from compress.networks.network import Network

PROBE_IMAGES = 1024
NORM_IMAGES = 64


def fit_head(network: Network, views: Views) -> Network:
    """Fit the last layer to the labels by logistic regression on the features that it reads."""
    network = network.copy()
    head = head_of(network)
    chosen = torch.arange(min(len(views), max(PROBE_IMAGES, 4 * network.outputs)))
    seen: list[Tensor] = []

    def keep(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
        seen.append(args[0].reshape(len(args[0]), head.weight[0].numel(), -1).mean(2))

    with head.register_forward_pre_hook(keep):
        for batch in chosen.split(32):
            network.logits(network.render(views, batch.tolist()))
    features = torch.cat(seen)
    labels = torch.from_numpy(views.split.targets(network.labels))[chosen]
    mean = features.mean(0) * (head.bias is not None)
    spread = (features - mean).norm(dim=1).mean() + 1e-12
    features = (features - mean) / spread

    weight = torch.zeros(network.outputs, len(mean), requires_grad=True)
    bias = torch.zeros(network.outputs, requires_grad=head.bias is not None)
    solver = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Any:
        solver.zero_grad()
        fit = F.cross_entropy(F.linear(features, weight, bias), labels, reduction="sum")
        total = (fit + 0.02 * (weight.square().sum() + bias.square().sum())) / len(labels)
        total.backward()
        return total

    solver.step(loss)
    with torch.no_grad():
        head.weight.copy_((weight / spread).view_as(head.weight))
        if head.bias is not None:
            head.bias.copy_(bias - weight @ mean / spread)
    return network


@torch.no_grad()
def recentre_norms(network: Network, views: Views) -> Network:
    """Give each BatchNorm the statistics of this data, and keep the function that it computes.

    Training normalises by the batch's own statistics. With stale ones stored, its first step
    would undo the refit and the fitted head.
    """
    network = network.copy()

    def recentre(norm: nn.Module, args: tuple[Tensor, ...]) -> None:
        assert isinstance(norm, _BatchNorm)
        if norm.running_mean is None or norm.running_var is None or not norm.affine:
            return
        variance, mean = torch.var_mean(args[0], [0, *range(2, args[0].ndim)])
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias.add_(scale * (mean - norm.running_mean))
        norm.weight.copy_(scale * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)

    with ExitStack() as hooks:
        for part in network.module.modules():
            if isinstance(part, _BatchNorm):
                hooks.enter_context(part.register_forward_pre_hook(recentre))
        network.module(network.render(views, range(NORM_IMAGES)))
    return network
