"""Choosing among contracts by how well the teacher does with each, on the same labelled images."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image

from compress.data.preprocess import Preprocess
from compress.data.splits import Split
from compress.data.store import ImageStore
from compress.networks.contract.parts import Contract
from compress.networks.fold import folded
from compress.networks.network import Network, runs

BATCH = 16
CLEAR, HOPELESS = 2.5, -1.0  # standard errors of a paired difference in loss
SMALLEST_GAIN = 0.005  # A steady gain in loss below this changes no answers.
LABEL_NOISE = 0.02  # It bounds the loss, so that one wrong label cannot decide a comparison.
SCALES = np.geomspace(0.02, 20, 40)
# Work is counted in MACs and not in seconds, so that every machine settles on the same contract.
MACS_AN_ACTIVATION, MACS_A_RESIZE = 100, 6e7


class ContractTrial:
    """The teacher's results on a fixed list of images under any contract, each computed once."""

    def __init__(self, teacher: Network, images: Split) -> None:
        self.images = images
        self.task = teacher.task
        self.targets = self.task.targets(images)
        self.work_done = 0.0
        self._teacher = folded(teacher).copy()
        self._teacher.module.to(memory_format=teacher.layout)
        self._store = ImageStore(images.files, max(384, 2 * teacher.preprocess.short_side))
        self._logits: dict[Contract, list[np.ndarray]] = {}
        self._pixels = lru_cache(64)(self._read)
        self._network = lru_cache(32)(lambda contract: contract.applied_to(self._teacher))
        self._runs_at = cache(self._try_size)
        structure = teacher.structure
        work = structure.macs + MACS_AN_ACTIVATION * sum(each.outputs for each in structure.layers)
        self._work_a_pixel = work / math.prod(teacher.preprocess.size)

    def cost(self, contract: Contract) -> float:
        """Return the cost of scoring one image under the contract, in MACs."""
        return self._work_a_pixel * math.prod(contract.input_size) + MACS_A_RESIZE

    def is_usual(self, size: tuple[int, int]) -> bool:
        """Return whether this is the size that the teacher or its architecture states."""
        return "input_size" in self._teacher.stated and size == self._teacher.preprocess.size

    def variants(
        self, contract: Contract, changes: Iterable[Mapping[str, Any]], free: Collection[str]
    ) -> list[Contract]:
        """Return the usable contracts that these changes make, with only `free` parts changed."""
        held = {part: value for part, value in contract if part not in free}
        changed = dict.fromkeys(contract.updated({**change, **held}) for change in changes)
        others = (each for each in changed if each != contract and each.crop_fits)
        return [each for each in others if self._runs_at(each.input_size)]

    def picture(self, index: int) -> Image.Image:
        pixels = self._store[index]
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)

    def inputs(self, contract: Contract, start: int) -> torch.Tensor:
        """Return one batch of the images, as the contract prepares them."""
        preprocess = contract.preprocess
        plain = {"mean": (0,) * preprocess.channels, "std": (1,) * preprocess.channels}
        pixels = self._pixels(preprocess.model_copy(update=plain), start)
        return self._teacher.laid_out(torch.from_numpy(preprocess.normalise(pixels)))

    def logits(self, contract: Contract, count: int) -> np.ndarray:
        """Return the logits of the first `count` images."""
        batches = self._logits.setdefault(contract, [])
        for start in range(len(batches) * BATCH, min(count, len(self.images)), BATCH):
            batches.append(self._network(contract).logits(self.inputs(contract, start)).numpy())
            self.work_done += len(batches[-1]) * self.cost(contract)
        return np.nan_to_num(np.concatenate(batches)[:count], posinf=0, neginf=0)

    def seen(self, contract: Contract) -> int:
        """Return how many images have been scored under the contract so far."""
        return sum(map(len, self._logits.get(contract, ())))

    def right(self, contract: Contract, count: int) -> np.ndarray:
        return self.task.right(self.logits(contract, count), self.targets[:count])

    def losses(self, contract: Contract, count: int) -> np.ndarray:
        """Return each image's log loss at the temperature that fits these images best.

        Otherwise a contract would gain merely by raising the contrast, and so the confidence.
        """
        logits = self.logits(contract, count).astype(float)
        logits = logits / (logits.std(1, ddof=1).mean() + 1e-12)
        own, chance = (range(len(logits)), self.targets[:count]), LABEL_NOISE / logits.shape[1]
        at_each_scale = (self.task.probabilities(scale * logits)[own] for scale in SCALES)
        return min((-np.log((1 - LABEL_NOISE) * p + chance) for p in at_each_scale), key=np.mean)

    def lead(self, contract: Contract, other: Contract, count: int | None = None) -> float:
        """Return the standard errors by which `contract` has a lower loss than `other`."""
        count = count or max(BATCH, min(self.seen(contract), self.seen(other)))
        gains = self.losses(other, count) - self.losses(contract, count)
        return float(gains.mean() / (gains.std() / math.sqrt(len(gains)) + SMALLEST_GAIN / CLEAR))

    def leader(self, incumbent: Contract, challengers: Sequence[Contract], work: float) -> Contract:
        """Return the best challenger, or the incumbent if every challenger is well behind it.

        This is successive halving: each round drops the worse half and scores the rest on more
        images, until one is clearly ahead or about `work` MACs are spent. The caller decides
        whether the lead is enough.
        """
        alive, count = list(challengers), 0
        rounds = max(4, math.ceil(math.log2(len(alive) + 1)) + 1)
        while alive and count < len(self.images):
            affordable = work / rounds / sum(map(self.cost, [incumbent, *alive]))
            count = max(2 * count, BATCH * max(1, int(affordable / BATCH)))
            losses = {each: self.losses(each, count).mean() for each in alive}
            alive = sorted(alive, key=losses.__getitem__)[: math.ceil(len(alive) / 2)]
            alive = [
                each
                for each in alive
                if self.lead(each, incumbent, count) > HOPELESS
                and self.lead(alive[0], each, count) < CLEAR
            ]
            lead = self.lead(alive[0], incumbent, count) if alive else 0
            # A challenger that is ahead is worth more images; one that is level is not.
            next_round = 2 * count * sum(map(self.cost, [incumbent, *alive]))
            if next_round > work * (2 if lead > 1 else 1) or (len(alive) == 1 and lead > CLEAR + 1):
                break
        return alive[0] if alive else incumbent

    def _read(self, preprocess: Preprocess, start: int) -> np.ndarray:
        indices = range(start, min(start + BATCH, len(self.images)))
        return np.stack([preprocess.pixels(self.picture(index)) for index in indices])

    def _try_size(self, size: tuple[int, int]) -> bool:
        contract = Contract.of(self._teacher).updated({"input_size": size})
        return runs(contract.applied_to(self._teacher))
