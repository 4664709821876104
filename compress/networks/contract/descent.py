"""Finding the contract that does best on labelled images, by coordinate descent."""

import math
from collections.abc import Collection
from itertools import product

from compress.networks.contract import alternatives
from compress.networks.contract.alternatives import (
    activations,
    colours,
    framings,
    nearby_sizes,
    sizes,
)
from compress.networks.contract.parts import Contract
from compress.networks.contract.signs import NormStatistics
from compress.networks.contract.trial import CLEAR, ContractTrial

WORK_A_CHOICE = 3e11  # MACs, which are about 140 passes of ResNet-18
# The choices that matter most come first, since the later ones show only once those are right.
CHOICES = [colours, sizes, activations, framings, alternatives.interpolations]
SWEEPS, MOST_WORK = 3, 5 * WORK_A_CHOICE  # No sweep begins once this much work is done.
LIKELY = 1.0  # the standard errors that suffice once the starting contract has been beaten
STATISTICS_WEIGHT = 1.5  # the standard errors that an e times closer fit of BatchNorms is worth
MOST_VETO_IMAGES = 256


def best_contract(statistics: NormStatistics, start: Contract, free: Collection[str]) -> Contract:
    """Return the best contract that differs from `start` only in its `free` parts.

    The first change must be clearly better than `start`, which is the likeliest contract.
    """
    trial, best = statistics.trial, start
    # The statistics find the colours at a fraction of the labels' cost.
    if statistics.norms and (fitted := statistics.best_colours(start, free)) != start:
        gain = statistics.colour_mismatch(start) / (statistics.colour_mismatch(fitted) + 1e-9)
        best = _weighed(trial, start, fitted, gain, int(WORK_A_CHOICE / 2 / trial.cost(start)))
    choices = CHOICES if best == start else CHOICES[1:]
    for _ in range(SWEEPS):
        before = best
        for choice in choices:
            challengers = trial.variants(best, choice(best, trial), free)
            best = _better(trial, best, challengers, CLEAR if best == start else LIKELY)
        if best == before or trial.work_done > MOST_WORK:
            break
    return best if best == start else _refined(statistics, best, free)


def best_colours_and_size(trial: ContractTrial, start: Contract) -> Contract:
    """Try the colours and the cheaper sizes together, for when no single change shows a gain."""
    changes = (a | b for a, b in product(colours(start, trial), sizes(start, trial)))
    contracts = trial.variants(start, changes, start.parts)
    affordable = [each for each in contracts if trial.cost(each) < WORK_A_CHOICE / 300]
    return trial.leader(start, affordable, 2 * WORK_A_CHOICE)


def _refined(statistics: NormStatistics, best: Contract, free: Collection[str]) -> Contract:
    """Settle the choices that change too few answers for the labels alone to decide them."""
    trial = statistics.trial
    # A model that was not trained in its architecture's usual way mostly had torchvision's resize.
    for bilinear in trial.variants(best, [{"interpolation": "bilinear"}], free):
        best = bilinear if trial.lead(best, bilinear) < LIKELY else best
    if not statistics.norms:
        return _better(trial, best, trial.variants(best, nearby_sizes(best, trial), free), CLEAR)
    refined, gain = statistics.best_geometry(best, free)
    return _weighed(trial, best, refined, gain, trial.seen(best))


def _weighed(
    trial: ContractTrial, best: Contract, fitted: Contract, gain: float, count: int
) -> Contract:
    """Return `fitted`, whose BatchNorms fit `gain` times closer, unless the labels outweigh that.

    The labels are those of `count` images. Their noise alone must not reject a much closer fit, but
    a clear verdict of theirs always stands.
    """
    lead = trial.lead(fitted, best, min(count, MOST_VETO_IMAGES))
    return fitted if lead > -min(CLEAR, STATISTICS_WEIGHT * math.log(gain)) else best


def _better(
    trial: ContractTrial, best: Contract, challengers: list[Contract], margin: float
) -> Contract:
    """Return the leading challenger if it is ahead by `margin` standard errors, or else `best`."""
    leader = trial.leader(best, [each for each in challengers if each != best], WORK_A_CHOICE)
    return leader if leader != best and trial.lead(leader, best) > margin else best
