"""Preparing a trained network's BatchNorms for more training, without changing its function."""

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from compress.data.views import Views
from compress.networks.network import Network
from compress.networks.trace import hooked

NORM_IMAGES = 64
FILTER_RMS = 0.08


@torch.no_grad()
def recentre_norms(network: Network, views: Views) -> Network:
    """Give each BatchNorm the statistics of this data, and keep the function that it computes.

    Training normalises by the batch's own statistics. With stale ones stored, its first step
    would undo the refit and the fitted head.
    """
    norms = [name for name, part in network.module.named_modules() if isinstance(part, _BatchNorm)]
    if not norms:
        return network
    network = network.copy()
    _level_filters(network)

    def recentre(_: str, norm: _BatchNorm, args: tuple[Tensor, ...]) -> None:
        if norm.running_mean is None or norm.running_var is None or not norm.affine:
            return
        variance, mean = torch.var_mean(args[0], [0, *range(2, args[0].ndim)])
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias.add_(scale * (mean - norm.running_mean))
        norm.weight.copy_(scale * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)

    with hooked(network.module, norms, recentre, before=True):
        network.module(network.render(views, range(NORM_IMAGES)))
    return network


def _level_filters(network: Network) -> None:
    """Rescale every filter before a norm to one size, so that one learning rate suits any network.

    Adam's steps do not grow with the weights, whose size differs tenfold among published networks.
    """
    for layer in network.structure.layers:
        norm = network.module.get_submodule(layer.norm) if layer.norm and not layer.shared else None
        if isinstance(norm, _BatchNorm) and norm.affine and norm.running_mean is not None:
            part = network.module.get_submodule(layer.name)
            filters = network.module.get_parameter(f"{layer.name}.weight").flatten(1)
            gain = FILTER_RMS / filters.square().mean(1).sqrt().clamp_min(1e-4)
            for tensor in (*part.parameters(recurse=False), norm.running_mean):
                tensor.mul_(gain.view(-1, *[1] * (tensor.ndim - 1)))
            norm.weight.div_(gain)
