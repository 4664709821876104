"""The teacher's outputs for views of the training images: computed once, then read from disk."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import torch

from compress import journal, progress
from compress.clock import Clock
from compress.data.views import Views
from compress.distill.device import CPU, mixed_precision
from compress.distill.features import Outputs, forward
from compress.distill.losses.pooled_features import pool
from compress.networks.ensemble import Ensemble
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
        temperature: float = 1,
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
        self._rows: np.ndarray | None = None
        self._shapes: list[torch.Size] = []
        if isinstance(self.network.module, Ensemble):
            self.network.module.temperature = temperature
        softening = temperature if network.members else None
        self.identity = [network.identity, views.identity, layers, pooled, softening, device.type]

    @property
    def views_an_image(self) -> float:
        return self.cached / len(self.views)

    def __call__(self, views: np.ndarray) -> Outputs:
        if self._rows is None:
            return self._run(views)
        rows = torch.from_numpy(self._rows[views]).to(self.device)
        parts = rows.split([shape.numel() for shape in self._shapes], dim=1)
        logits, *features = map(torch.Tensor.unflatten, parts, repeat(1), self._shapes)
        return Outputs(logits, features)

    def cache(self, wanted: int, clock: Clock, scratch: Path | None = None) -> None:
        """Cache the first `wanted` views, or as many as the clock and the disk limit allow."""
        logits, features = self._run(np.arange(1))
        self._shapes = [tensor.shape[1:] for tensor in (logits, *features)]
        width = sum(shape.numel() for shape in self._shapes)
        if (fitting := DISK_LIMIT // (4 * width)) < min(wanted, len(self.views)):
            progress.say(
                "The teacher's feature maps are too large to cache; it runs at every step."
            )
            return
        wanted = min(wanted, fitting)
        with TemporaryFile(dir=scratch) as passing:

            def work(step: journal.Step) -> tuple[str | None, int]:
                with step.file.open("a+b") if step.file else nullcontext(passing) as file:
                    return step.key if step.file else None, self._fill(
                        file, width, wanted, clock, step
                    )

            timed = clock.seconds < math.inf
            name, self.cached = journal.kept(
                "teacher", lambda: [self.identity, wanted], work, timed
            )
            stored = journal.file(name) if name else passing
            self._rows = np.memmap(stored, np.float32, "r", shape=(self.cached, width))

    def _fill(
        self, file: IO[bytes], width: int, wanted: int, clock: Clock, step: journal.Step
    ) -> int:
        """By plain writes: on a full disk, a write to a mapped file would kill the process."""
        done: int = step.resumed() or 0
        file.truncate(4 * width * done)
        with progress.task("Running the teacher") as update:
            while done < wanted and (clock.left or done < 4 * BATCH):
                logits, features = self._run(np.arange(done, min(done + BATCH, wanted)))
                rows = torch.cat([tensor.flatten(1) for tensor in (logits, *features)], dim=1)
                file.write(rows.cpu().numpy().tobytes())
                file.flush()
                done += len(rows)
                step.save_if_due(partial(int, done))
                update(max(done / wanted, clock.share_used))
        return done

    @torch.no_grad()
    def _run(self, views: np.ndarray) -> Outputs:
        images = self.network.render(self.views, views).to(self.device)
        with mixed_precision(self.device):
            logits, features = forward(self.network.module, images, self.layers)
        return Outputs(logits, [pool(feature) if self.pooled else feature for feature in features])
