"""Signs of a wrong contract that need no labels.

A BatchNorm stores the statistics of the training images as the network saw them, so the right
contract reproduces those. A network with none gives a weaker sign: under a wrong contract its
logits depend less on the picture.
"""

from collections.abc import Collection
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from compress.data.splits import Split
from compress.errors import InputError
from compress.networks.alternatives import colours, sizes, variants
from compress.networks.contract import Contract
from compress.networks.network import Network
from compress.networks.trace import hooked
from compress.networks.trial import BATCH, Trial

WORK = 6e10  # MACs for each contract, which are about 30 passes of ResNet-18
IMAGES = 32, 128
EXACT, CLOSE = 0.03, 0.1  # mismatches that need no trial, and that count as a fit
CLEAR = 3  # the ratio between two mismatches that settles the matter


def best_by_signs(teacher: Network, images: Split, free: Collection[str]) -> Contract:
    """Return the contract that the signs favour. Raise InputError if they only cast doubt."""
    start = best = Contract.of(teacher)
    if not free:
        return start
    trial = Trial(teacher, images)
    count = min(len(images), int(np.clip(WORK / trial.cost(start), *IMAGES)))
    norms = [
        name
        for name, part in teacher.module.named_modules()
        if isinstance(part, nn.BatchNorm2d) and part.running_var is not None
    ]

    @cache
    def mismatch(contract: Contract) -> float:
        if not norms:
            return _constant_share(trial.logits(contract, count))
        batches = [trial.inputs(contract, at) for at in range(0, count, BATCH)]
        return _statistics_mismatch(contract.applied_to(teacher), norms, torch.cat(batches))

    for axis in 2 * (colours, sizes) if mismatch(start) > EXACT else ():
        other = min(variants(trial, best, axis(best, trial), free), key=mismatch, default=best)
        if mismatch(other) < mismatch(best) / (1.5 if best == start else 1):
            best = other
    if CLEAR * mismatch(best) >= mismatch(start):
        return start
    if norms and mismatch(best) < CLOSE:
        return best
    parts = best.differences(start)
    sign = "its BatchNorm statistics fit" if norms else "its answers depend on the picture"
    raise InputError(
        f"The images have no labels to test the teacher on, but {sign} much better with "
        f"{best.flags(parts)} than with {start.flags(parts)}. Pass the values that it was trained "
        "with."
    )


@torch.no_grad()
def _statistics_mismatch(network: Network, norms: list[str], images: Tensor) -> float:
    """Return about the mean divergence of the channels' statistics from the stored ones."""
    distances = []

    def measure(_: str, norm: nn.BatchNorm2d, args: tuple[Tensor, ...]) -> None:
        assert norm.running_mean is not None and norm.running_var is not None
        variance, mean = torch.var_mean(args[0], (0, 2, 3))
        stored = norm.running_var + norm.eps
        shift = (mean - norm.running_mean).square() / stored
        stretch = ((variance + norm.eps) / stored).log().square() / 2
        distances.append(float((shift + stretch).log1p().mean()))

    with hooked(network.module, norms, measure, before=True):
        network.module(images)
    return float(np.mean(distances or [0]))


def _constant_share(logits: np.ndarray) -> float:
    """Return the share of the logits' energy that is the same for every image."""
    centred = logits - logits.mean(1, keepdims=True)
    share = np.square(centred.mean(0)).sum() / (np.square(centred).mean(0).sum() + 1e-30)
    return float(share) + 1 / len(logits)  # A smaller share than this is luck.
