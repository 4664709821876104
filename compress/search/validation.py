"""The `val` images, decoded once for each resolution, and scoring a network on them."""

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
from compress.search.history import Score
from compress.search.metric import SoftMetric
from compress.tasks.task import Task

BATCH = 16
CACHED_RESOLUTIONS = 4
ROUGH_IMAGES = 500


@dataclass
class Validation:
    """The images that the search scores on, with the teacher's logits for them."""

    images: Split
    task: Task
    answers: np.ndarray  # the teacher's logits
    balanced: bool
    _pixels: dict[Hashable, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def metric(self) -> SoftMetric:
        return SoftMetric(self.images, self.task, self.answers, self.balanced)

    @cached_property
    def teacher(self) -> Score:
        """The teacher's own score, whose drop is exactly 0."""
        return replace(self.metric.score(self.answers), noise=0)

    @cached_property
    def sample(self) -> "Validation":
        """The first few hundred images, which are enough for a rough score."""
        if len(self.images) <= ROUGH_IMAGES:
            return self
        images = self.images.take(range(ROUGH_IMAGES))
        return replace(self, images=images, answers=self.answers[:ROUGH_IMAGES])

    def score(self, network: Network) -> Score:
        return self.metric.score(self.logits(network))

    def logits(self, network: Network) -> np.ndarray:
        """Return the network's logits for the images. The result is cached."""
        return step_cache.cached(
            "logits",
            lambda: [network.identity, names_of(self.images.files)],
            lambda _: torch.cat([network.logits(batch) for batch in self.batches(network)]),
        ).numpy()

    def batches(self, network: Network) -> Iterator[Tensor]:
        """Yield the images as the network's input. The last few resolutions stay decoded."""
        preprocess = network.preprocess
        key = preprocess.resize, preprocess.size, preprocess.interpolation, preprocess.channels
        if (pixels := self._pixels.pop(key, None)) is None:
            chunks = each_chunk(preprocess.read, self.images.files, 32, "Reading val")
            pixels = np.concatenate(list(chunks))
        self._pixels = dict([*self._pixels.items(), (key, pixels)][-CACHED_RESOLUTIONS:])
        for start in range(0, len(pixels), BATCH):
            batch = torch.from_numpy(preprocess.normalise(pixels[start : start + BATCH]))
            yield network.laid_out(batch)
