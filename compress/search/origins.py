"""The networks that students are cut from, and where in each it pays to start."""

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
from compress.search.referee import Score
from compress.shrink.depth import ended_at
from compress.shrink.head_fit import probe_views

SIDES = (32, 48, 64, 96, 128, 160, 192, 224, 288, 384)
# Probes overstate the error of a shallow network, but not its speed. Error times latency to this
# power puts cuts in about the order in which they end up after training.
LATENCY_POWER = 0.6
PROBE_OPTIMISM = 0.55  # Training leaves about this share of a probe's errors.


@dataclass(eq=False)
class Origin:
    name: str | None  # as a recipe's `student`; None is the teacher
    network: Network
    sides: list[int]  # the input sizes to choose among, rising
    speed: float = 1  # measured latency in its best precision, over the latency model's
    penalty: float = 0  # the points which that precision costs
    starts: dict[int, "Start"] = field(default_factory=dict)

    @property
    def is_ready(self) -> bool:
        """Whether it is another network than the teacher, and knows the classes as it is."""
        return bool(self.name) and self.network.can_answer

    def __str__(self) -> str:
        return self.name or "the teacher"


@dataclass(frozen=True)
class Start:
    """An origin at one input size, ended where a linear probe does best for the time."""

    side: int
    end: str | None
    error: float
    ms: float

    def at(self, side: int) -> "Start":
        return replace(self, side=side, ms=self.ms * (side / self.side) ** 2)


def load_origins(recipe: Recipe, teacher: Network) -> Iterator[Origin]:
    assert recipe.search
    if recipe.student:
        yield _origin(recipe.student, named_student(recipe, recipe.student, teacher))
        return
    listed = dict.fromkeys([*recipe.search.candidates, *recipe.search.more_candidates])
    for name in listed if recipe.pretrained else ():
        try:
            yield _origin(name, trainable(load_student(name, teacher, seed=recipe.seed)))
        except DownloadError:
            progress.note(f"{name} could not be downloaded, so the search went on without it.")
    if teacher.lead.structure.layers:  # An ONNX file has none that can be cut.
        yield _origin(None, protected(teacher.lead, recipe.protect))


def _origin(name: str | None, network: Network) -> Origin:
    own = min(network.preprocess.size)
    # A network pretrained on photos needs small pictures enlarged; any other only ever shrinks.
    low, high = (64, max(own, 128)) if name and network.credit else (own * 0.4, own)
    sides = sorted({side for side in (*SIDES, own) if low <= side <= high})
    network = folded(network)
    return Origin(name, network, [side for side in sides if runs(network.at(side))] or [own])


def nearest_side(network: Network, wanted: float) -> int | None:
    """A round input size near `wanted`, if the network runs at it."""
    step = 16 if wanted >= 80 else 8 if wanted >= 40 else 4
    side = step * max(2, round(wanted / step))
    return side if runs(network.at(side)) else None


@torch.no_grad()
def scout(
    network: Network,
    views: Views,
    val: Iterator[Tensor],
    judge: Callable[[np.ndarray], Score],
    latency: LatencyModel,
    fast_enough: float,
) -> Start:
    """One pass over some images probes every place where the network could end."""
    structure = network.structure
    whole = latency(structure.layers)
    costs: dict[str | None, float] = {
        end: whole - latency(structure.within(*gone)) for end, gone in structure.exits.items()
    }
    ends = [end for end in structure.exits if costs[end] > whole / 3 and network.trained]
    head = structure.layers[-1].name

    def features(batches: Iterator[Tensor]) -> list[Tensor]:
        """Pooled at each end, then as the head reads them, and last the logits."""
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
    answers = [_probe(x, wanted, unseen) for x, unseen in zip(train, held_out, strict=True)]
    if not network.blank_head:
        answers[-1] = own_logits

    side = min(network.preprocess.size)
    starts = [
        Start(side, end, judge(logits.numpy()).error, costs.get(end, whole))
        for end, logits in zip([*ends, None], answers, strict=True)
    ]
    starts.sort(key=lambda start: start.error * max(start.ms, fast_enough) ** LATENCY_POWER)
    return next(start for start in starts if not start.end or ended_at(network, start.end))


def _probe(features: Tensor, wanted: Tensor, unseen: Tensor) -> Tensor:
    """Ridge regression, solved over the images or the features, whichever are fewer."""
    mean, spread = features.mean(0), features.std(0) + 1e-3
    x, y, unseen = (features - mean) / spread, wanted - wanted.mean(0), (unseen - mean) / spread
    ridge = x.shape[1] * torch.eye(min(x.shape))
    if len(x) < x.shape[1]:
        weights = x.T @ torch.linalg.solve(x @ x.T + ridge, y)
    else:
        weights = torch.linalg.solve(x.T @ x + ridge, x.T @ y)
    return unseen @ weights + wanted.mean(0)
