"""Signs of the right contract that need no labels.

A BatchNorm stores the statistics of the training images as the network saw them, so the right
contract reproduces those. A network with none gives a weaker sign: under a wrong contract its
logits depend less on the picture.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from compress.data.splits import Split
from compress.errors import InputError
from compress.networks.contract.alternatives import (
    Change,
    colours,
    framings,
    interpolations,
    nearby_sizes,
    sizes,
    smaller_sizes,
)
from compress.networks.contract.parts import Contract
from compress.networks.contract.trial import BATCH, ContractTrial
from compress.networks.network import Network
from compress.networks.trace import hooked

WORK = 4e10  # MACs for each contract, which are about 20 passes of ResNet-18
IMAGES = 48, 256
COLOUR_IMAGES = 96  # Colours differ by class, and a sample without labels may favour some classes.
CLOSE = 0.1  # a mismatch of the first BatchNorm that counts as a fit
CLEAR = 3  # the ratio between two mismatches that settles the matter

Choice = Callable[[Contract, ContractTrial], Iterable[Change]]
FINE: list[Choice] = [interpolations, smaller_sizes, nearby_sizes, framings]
BatchMoments = tuple[Tensor, Tensor]  # each channel's mean and variance over one batch


class _Enough(Exception):
    """Raised to end a forward pass once the last wanted layer has been measured."""


class NormStatistics:
    """Compares the teacher's activations under a contract with those that its BatchNorms stored."""

    def __init__(self, teacher: Network, trial: ContractTrial) -> None:
        self.teacher, self.trial = teacher.copy(), trial
        self.teacher.module.to(memory_format=teacher.layout)
        parts = {name: teacher.module.get_submodule(name) for name in teacher.structure.modules}
        self.norms = [
            name
            for name, part in parts.items()
            if isinstance(part, nn.BatchNorm2d) and part.running_var is not None
        ]
        self._distances = cache(self._measure)

    def best_colours(self, start: Contract, free: Collection[str]) -> Contract:
        """Return the channel order and normalisation that clearly fit best, or else `start`."""
        best = _descend(self.trial, start, [colours], free, self.colour_mismatch)
        is_clear = CLEAR * self.colour_mismatch(best) < self.colour_mismatch(start)
        return best if is_clear and self.colours_fit(best) else start

    def colours_fit(self, contract: Contract) -> bool:
        return self.colour_mismatch(contract) < CLOSE

    def colour_mismatch(self, contract: Contract) -> float:
        """Return the distance of the first BatchNorm's means and variances from the stored ones."""
        (shifts, stretches), *_ = self._distances(contract, 1, COLOUR_IMAGES)
        return float((shifts + stretches).log1p().mean())

    def best_geometry(
        self, start: Contract, free: Collection[str], choices: Iterable[Choice] = FINE
    ) -> tuple[Contract, float]:
        """Return the size and framing that fit best, and how many times better than `start`."""
        count = int(np.clip(WORK / self.trial.cost(start), *IMAGES))

        def mismatch(contract: Contract) -> float:
            # Variances are left out, since they depend much more on the sample of images.
            distances = self._distances(contract, len(self.norms), count)
            return float(np.mean([shifts.median() for shifts, _ in distances])) + 1e-9

        best = _descend(self.trial, start, choices, free, mismatch)
        return best, mismatch(start) / mismatch(best)

    @torch.no_grad()
    def _measure(self, contract: Contract, depth: int, count: int) -> list[tuple[Tensor, Tensor]]:
        """Return how far each of the first `depth` norms' inputs is from its running statistics.

        Each channel has one distance for its mean and one for its variance, over `count` images.
        """
        moments: dict[str, list[BatchMoments]] = {name: [] for name in self.norms[:depth]}

        def record(name: str, _: nn.Module, args: tuple[Tensor, ...]) -> None:
            # With no running statistics to update, this only returns the mean and the variance.
            moments[name].append(torch.batch_norm_update_stats(args[0], None, None, 0))
            if name == self.norms[depth - 1]:
                raise _Enough

        module = contract.applied_to(self.teacher).module
        with hooked(module, moments, record, before=True):
            for start in range(0, min(count, len(self.trial.images)), BATCH):
                with suppress(_Enough):
                    module(self.trial.inputs(contract, start))
        self.trial.work_done += count * self.trial.cost(contract) * depth / len(self.norms)
        return [_distances(module.get_submodule(name), moments[name]) for name in moments]


def best_by_signs(teacher: Network, images: Split, free: Collection[str]) -> Contract:
    """Return the contract that the signs favour. Raise InputError if they only cast doubt."""
    start = Contract.of(teacher)
    if not free:
        return start
    statistics = NormStatistics(teacher, trial := ContractTrial(teacher, images))
    if statistics.norms:
        best, mismatch = statistics.best_colours(start, free), statistics.colour_mismatch
        closest = _descend(trial, start, [colours], free, mismatch)
        if best == closest or CLEAR * mismatch(closest) >= mismatch(start):
            refined, gain = statistics.best_geometry(best, free, [sizes, *FINE])
            # Random crops in training mislead this sign, so it cannot overrule a usual framing.
            is_usual = best == start and trial.is_usual(refined.input_size)
            return refined if gain > CLEAR and not is_usual else best
        sign = "its BatchNorm statistics fit"
    else:
        count = int(np.clip(WORK / trial.cost(start), *IMAGES))
        share = partial(_constant_share, trial, count)
        if share(start) < CLOSE:
            return start
        closest = _descend(trial, start, [colours, sizes, colours], free, share)
        if CLEAR * share(closest) >= share(start):
            return start
        sign = "its answers depend on the picture"
    parts = closest.differences(start)
    raise InputError(
        f"The images have no labels to test the teacher on, but {sign} much better with "
        f"{closest.flags(parts)} than with {start.flags(parts)}. Pass the values that it was "
        "trained with."
    )


def _descend(
    trial: ContractTrial,
    best: Contract,
    choices: Iterable[Choice],
    free: Collection[str],
    mismatch: Callable[[Contract], float],
) -> Contract:
    """Make each choice in turn, taking the alternative with the least mismatch."""
    for choice in choices:
        best = min([best, *trial.variants(best, choice(best, trial), free)], key=mismatch)
    return best


def _distances(norm: nn.Module, moments: list[BatchMoments]) -> tuple[Tensor, Tensor]:
    """Return how far each channel's mean, and its variance, are from those that the norm stored."""
    assert isinstance(norm, nn.BatchNorm2d)
    assert norm.running_mean is not None and norm.running_var is not None
    mean, variance = (torch.stack(each).mean(0) for each in zip(*moments, strict=True))
    variance, stored = variance + norm.eps, norm.running_var + norm.eps
    return (mean - norm.running_mean).square() / stored, (variance / stored).log().square() / 2


def _constant_share(trial: ContractTrial, count: int, contract: Contract) -> float:
    """Return the share of the logits' energy that is the same for every image."""
    logits = trial.logits(contract, count)
    centred = logits - logits.mean(1, keepdims=True)
    share = np.square(centred.mean(0)).sum() / (np.square(centred).mean(0).sum() + 1e-30)
    return float(share) + 1 / len(logits)  # A smaller share than this is luck.
