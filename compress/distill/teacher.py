"""The teacher's outputs for views of the training images: computed once, then read from disk."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch

from compress import progress
from compress.clock import Clock
from compress.data.views import Views
from compress.distill.device import CPU, mixed_precision
from compress.distill.features import Outputs, forward
from compress.distill.losses.pooled_features import pool
from compress.networks.network import Network
from compress.shrink.fold import folded

BATCH = 16
DISK_LIMIT = 4 * 2**30


class Teacher:
    """Views below `cached` come from the cache; with none cached, the network runs live."""

    def __init__(
        self,
        network: Network,
        views: Views,
        layers: Sequence[str],
        pooled: bool,
        device: torch.device = CPU,
    ) -> None:
        # Folding is faster, but would change what a layer before a norm gives.
        reads_a_layer = any(layer.name in layers for layer in network.structure.layers)
        self.network = (network if reads_a_layer else folded(network)).copy()
        self.network.module.to(device).to(memory_format=network.layout)
        self.device = device
        self.views = views
        self.layers = layers
        self.pooled = pooled
        self.cached = 0
        self._arrays: list[np.ndarray] = []

    @property
    def views_an_image(self) -> float:
        return self.cached / len(self.views)

    def __call__(self, views: np.ndarray) -> Outputs:
        if not self.cached:
            return self._run(views)
        logits, *features = (torch.from_numpy(a[views]).to(self.device) for a in self._arrays)
        return Outputs(logits, features)

    def cache(self, wanted: int, clock: Clock, scratch: Path | None = None) -> None:
        """Cache the first `wanted` views, or as many as the clock and the disk limit allow."""
        logits, features = self._run(np.arange(1))
        fitting = DISK_LIMIT // sum(tensor.nbytes for tensor in (logits, *features))
        if fitting < min(wanted, len(self.views)):
            progress.say(
                "The teacher's feature maps are too large to cache; it runs at every step."
            )
            return
        wanted = min(wanted, fitting)
        for tensor in (logits, *features):
            with TemporaryFile(dir=scratch) as file:
                self._arrays.append(
                    np.memmap(file, np.float32, "w+", shape=(wanted, *tensor.shape[1:]))
                )
        with progress.task("Running the teacher") as update:
            while self.cached < wanted and (clock.left or self.cached < 4 * BATCH):
                views = np.arange(self.cached, min(self.cached + BATCH, wanted))
                logits, features = self._run(views)
                for array, tensor in zip(self._arrays, (logits, *features), strict=True):
                    array[views] = tensor.cpu().numpy()
                self.cached += len(views)
                update(max(self.cached / wanted, clock.share_used))

    @torch.no_grad()
    def _run(self, views: np.ndarray) -> Outputs:
        images = self.network.render(self.views, views).to(self.device)
        with mixed_precision(self.device):
            logits, features = forward(self.network.module, images, self.layers)
        return Outputs(logits, [pool(feature) if self.pooled else feature for feature in features])
