"""Linear probes, which tell how good each starting point is before any training."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from compress.data.source import names_of
from compress.data.views import Views
from compress.distill.features import forward
from compress.networks.network import Network
from compress.runtime import step_cache
from compress.search.history import Score
from compress.search.validation import Validation
from compress.shrink.head_fit import probe_views


def linear_probes(
    network: Network, ends: list[str], views: Views, val: Validation
) -> dict[str | None, Score]:
    """Return the score of a probe after each of `ends`, and under None that of the whole network.

    One pass over some training images and one over `val` serve all the probes. It is cached.
    """

    def inputs() -> list[object]:
        return [network.identity, views.identity, views.probed.names, names_of(val.images.files)]

    def work(_: step_cache.Step) -> list[Tensor]:
        chosen, labels = probe_views(network, views)
        batches = (network.render(views, part.tolist()) for part in chosen.split(32))
        train, unseen = (_features(network, ends, each) for each in (batches, val.batches(network)))
        wanted = F.one_hot(labels, network.outputs).float()
        return [_ridge_logits(x, wanted, y) for x, y in zip(train, unseen, strict=True)]

    answers = step_cache.cached("probe", lambda: [*inputs(), ends], work)
    scores = (val.metric.score(logits.numpy()) for logits in answers)
    return dict(zip([*ends, None], scores, strict=True))


@torch.no_grad()
def _features(network: Network, ends: list[str], batches: Iterator[Tensor]) -> list[Tensor]:
    """Return the pooled features at each of `ends`, and then the head's input."""
    rows, read = [], []
    head = network.module.get_submodule(network.structure.layers[-1].name)
    with head.register_forward_pre_hook(lambda _, args: read.append(args[0].flatten(1))):
        for batch in batches:
            _, maps = forward(network.module, batch, ends)
            rows.append([*(each.mean((2, 3)) for each in maps), read.pop()])
    return [torch.cat(column) for column in zip(*rows, strict=True)]


def _ridge_logits(features: Tensor, wanted: Tensor, unseen: Tensor) -> Tensor:
    """Fit a ridge regression from `features` to `wanted`, and return its outputs for `unseen`.

    The system is solved over the images or over the features, whichever are fewer.
    """
    mean, std = features.mean(0), features.std(0) + 1e-3
    x, y, unseen = (features - mean) / std, wanted - wanted.mean(0), (unseen - mean) / std
    ridge = x.shape[1] * torch.eye(min(x.shape))
    if len(x) < x.shape[1]:
        weights = x.T @ torch.linalg.solve(x @ x.T + ridge, y)
    else:
        weights = torch.linalg.solve(x.T @ x + ridge, x.T @ y)
    return unseen @ weights + wanted.mean(0)
