"""The `val` images, decoded once for each input size, and a network's verdict on them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from compress.data.source import names_of
from compress.data.splits import Split
from compress.networks.network import Network
from compress.runtime import step_cache
from compress.runtime.parallel import each_chunk
from compress.search.referee import Referee, Score
from compress.tasks.task import Task

BATCH = 16
SIZES_KEPT = 3
ROUGH_IMAGES = 500


@dataclass
class Validation:
    images: Split
    task: Task
    answers: np.ndarray  # the teacher's logits
    margin: float
    balanced: bool
    _pixels: dict[Hashable, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def referee(self) -> Referee:
        return Referee(self.images, self.task, self.answers, self.margin, self.balanced)

    @cached_property
    def sample(self) -> "Validation":
        """Enough of it for a rough verdict."""
        if len(self.images) <= ROUGH_IMAGES:
            return self
        images = self.images.take(range(ROUGH_IMAGES))
        return replace(self, images=images, answers=self.answers[:ROUGH_IMAGES])

    def judge(self, network: Network) -> Score:
        logits = step_cache.cached(
            "verdict",
            lambda: [network.identity, names_of(self.images.files)],
            lambda _: torch.cat([network.logits(batch) for batch in self.batches(network)]),
        )
        return self.referee.judge(logits.numpy())

    def batches(self, network: Network) -> Iterator[Tensor]:
        preprocess = network.preprocess
        key = preprocess.resize, preprocess.size, preprocess.interpolation, preprocess.channels
        if (pixels := self._pixels.pop(key, None)) is None:
            pixels = np.concatenate(
                list(each_chunk(preprocess.read, self.images.files, 32, "Reading val"))
            )
        self._pixels = dict([*self._pixels.items(), (key, pixels)][-SIZES_KEPT:])
        for start in range(0, len(pixels), BATCH):
            batch = torch.from_numpy(preprocess.normalise(pixels[start : start + BATCH]))
            yield network.laid_out(batch)
