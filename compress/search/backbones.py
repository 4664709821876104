"""The backbones that students are pruned from, and linear probes that say where to start."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from compress.config.recipe import Recipe
from compress.data.views import Views
from compress.distill.features import forward
from compress.errors import DownloadError
from compress.networks.fold import folded
from compress.networks.network import Network, runs
from compress.networks.students import load_student, named_student, protected, trainable
from compress.runtime import progress
from compress.search.latency import LatencyModel
from compress.search.metric import Score
from compress.shrink.depth import truncated_at
from compress.shrink.head_fit import probe_views

RESOLUTIONS = (32, 48, 64, 96, 128, 160, 192, 224, 288, 384)
# Probes overstate the error of a shallow network, but not its speed. Error times latency to this
# power ranks truncated networks about as they will rank after training.
LATENCY_POWER = 0.6
PROBE_OPTIMISM = 0.55  # Training leaves about this share of a probe's errors.


@dataclass(eq=False)
class Backbone:
    """A network that students are pruned from, and what the search has learnt about it."""

    name: str | None  # as a recipe's `student`; None is the teacher
    network: Network
    resolutions: list[int]  # the input sizes to choose among, in rising order
    speed: float = 1  # measured latency in its best precision, over the latency model's
    penalty: float = 0  # the points of accuracy that its best precision loses
    starts: dict[int, "StartingPoint"] = field(default_factory=dict)

    @property
    def is_ready(self) -> bool:
        """Whether this network is not the teacher, and can classify the data with no training."""
        return bool(self.name) and self.network.can_predict

    def __str__(self) -> str:
        return self.name or "the teacher"


@dataclass(frozen=True)
class StartingPoint:
    """A backbone at one resolution, truncated where a linear probe does best for its cost.

    `end` is the last module that stays, or None for the whole network.
    """

    resolution: int
    end: str | None
    error: float
    ms: float

    def at(self, resolution: int) -> "StartingPoint":
        """Return this starting point at another resolution, with its latency scaled by area."""
        return replace(
            self, resolution=resolution, ms=self.ms * (resolution / self.resolution) ** 2
        )


def load_backbones(recipe: Recipe, teacher: Network) -> Iterator[Backbone]:
    """Yield the recipe's student if it names one, or else its candidates and the teacher."""
    assert recipe.search
    if recipe.student:
        yield _backbone(recipe.student, named_student(recipe, recipe.student, teacher))
        return
    listed = dict.fromkeys([*recipe.search.candidates, *recipe.search.more_candidates])
    for name in listed if recipe.pretrained else ():
        try:
            yield _backbone(name, trainable(load_student(name, teacher, seed=recipe.seed)))
        except DownloadError:
            progress.note(f"{name} could not be downloaded, so the search went on without it.")
    if teacher.first_member.structure.layers:  # An ONNX teacher has no layers to prune.
        yield _backbone(None, protected(teacher.first_member, recipe.protect))


def _backbone(name: str | None, network: Network) -> Backbone:
    """Fold the network's norms, and list the resolutions that are worth trying for it."""
    own = min(network.preprocess.size)
    # A network pretrained on photos needs small pictures enlarged; any other only ever shrinks.
    low, high = (64, max(own, 128)) if name and network.credit else (own * 0.4, own)
    sizes = sorted({size for size in (*RESOLUTIONS, own) if low <= size <= high})
    network = folded(network)
    return Backbone(name, network, [size for size in sizes if runs(network.at(size))] or [own])


def nearest_resolution(network: Network, wanted: float) -> int | None:
    """Return a round resolution near `wanted`, or None if the network does not run at it."""
    step = 16 if wanted >= 80 else 8 if wanted >= 40 else 4
    resolution = step * max(2, round(wanted / step))
    return resolution if runs(network.at(resolution)) else None


@torch.no_grad()
def linear_probe(
    network: Network,
    views: Views,
    val: Iterator[Tensor],
    score: Callable[[np.ndarray], Score],
    latency: LatencyModel,
    fast_enough: float,
) -> StartingPoint:
    """Fit a linear probe at each place where the network could end, and return the best.

    One pass over some training images and one over `val` serve all the probes.
    """
    structure = network.structure
    whole = latency(structure.layers)
    costs: dict[str | None, float] = {
        end: whole - latency(structure.within(*gone)) for end, gone in structure.exits.items()
    }
    ends = [end for end in structure.exits if costs[end] > whole / 3 and network.trained]
    head = structure.layers[-1].name

    def features(batches: Iterator[Tensor]) -> list[Tensor]:
        """Return the pooled features at each end, then the head's input, then the logits."""
        rows, read = [], []
        hook = network.module.get_submodule(head).register_forward_pre_hook
        with hook(lambda _, args: read.append(args[0].flatten(1))):
            for batch in batches:
                logits, maps = forward(network.module, batch, ends)
                rows.append([*(each.mean((2, 3)) for each in maps), read.pop(), logits])
        return [torch.cat(column) for column in zip(*rows, strict=True)]

    chosen, labels = probe_views(network, views)
    *train, _ = features(network.render(views, part.tolist()) for part in chosen.split(32))
    *held_out, own_logits = features(val)
    wanted = F.one_hot(labels, network.outputs).float()
    answers = [_ridge_logits(x, wanted, unseen) for x, unseen in zip(train, held_out, strict=True)]
    if not network.unfitted_head:
        answers[-1] = own_logits

    resolution = min(network.preprocess.size)
    starts = [
        StartingPoint(resolution, end, score(logits.numpy()).error, costs.get(end, whole))
        for end, logits in zip([*ends, None], answers, strict=True)
    ]
    starts.sort(key=lambda start: start.error * max(start.ms, fast_enough) ** LATENCY_POWER)
    return next(start for start in starts if not start.end or truncated_at(network, start.end))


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
