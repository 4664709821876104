"""The teacher's outputs for views of the training images: computed once, then read from disk."""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from compress.data.views import Views
from compress.distill.device import CPU, mixed_precision
from compress.distill.features import forward
from compress.distill.losses import Outputs
from compress.distill.losses.pooled_features import pool
from compress.errors import InputError
from compress.networks.ensemble import Ensemble
from compress.networks.fold import folded
from compress.networks.network import Network
from compress.runtime import distributed, progress, step_cache
from compress.runtime.clock import Clock
from compress.runtime.parallel import ahead

BATCH, GPU_BATCH = 16, 64
CACHE_LIMIT = 4 * 10**9
READ_BYTES = 2**24


class TeacherOutputs:
    """The training targets for each view. The first `cached` views are read from a file.

    If none is cached, the network runs on every batch.
    """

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
        if isinstance(self.network.module, Ensemble):
            self.network.module.temperature = temperature
        softening = temperature if network.members else None
        self.identity = [network.identity, views.identity, layers, pooled, softening, device.type]
        self.layers = layers
        self.pooled = pooled
        self.cached = 0
        self._shapes: list[torch.Size] = []
        self._file: IO[bytes] | None = None
        self.attach(views, device)

    def attach(self, views: Views, device: torch.device) -> None:
        """Set this process's views, and move the network to the device if it must run."""
        self.views = views
        if not self.cached:
            self.device = CPU if self.network.graph else device
            self.network.module.to(self.device).to(memory_format=self.network.layout)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to send to another process. It has the network only if nothing is
        cached.
        """
        network = None if self.cached else self.network.copy()
        if network:
            network.module.cpu()
        return vars(self) | {"network": network, "views": None, "_file": None}

    def __del__(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()

    @property
    def views_per_image(self) -> float:
        return self.cached / len(self.views)

    def for_batch(self, views: np.ndarray, device: torch.device) -> Outputs:
        """Return the outputs for this process's part of a batch. Only rank 0 reads the cache."""
        own = slice(distributed.rank(), None, distributed.world_size())
        if self.cached:
            rows = distributed.broadcast(self._read(views) if self._file else None)
            return self._outputs(rows[own].to(device))
        logits, features = self._run(self.network.render(self.views, views[own]))
        return Outputs(logits.to(device), [each.to(device) for each in features])

    def cache(self, wanted: int, clock: Clock, scratch: Path | None = None) -> None:
        """Cache the first `wanted` views, or as many as the clock and the disk limit allow."""
        logits, features = self._run(self.network.render(self.views, [0]))
        self._shapes = [tensor.shape[1:] for tensor in (logits, *features)]
        if (fitting := CACHE_LIMIT // self._row_bytes) < min(wanted, len(self.views)):
            progress.say("The teacher's feature maps are too large to cache; it runs at each step.")
            return
        wanted = min(wanted, fitting)

        def work(step: step_cache.Step) -> tuple[str, int, int]:
            self._file = step.file.open("a+b") if step.file else TemporaryFile(dir=scratch)  # noqa: SIM115
            done, checksum = step.resumed(lambda saved: self._is_intact(*saved)) or (0, 0)
            for done, checksum in self._fill(done, checksum, wanted, clock):  # noqa: B020
                step.save_if_due(partial(tuple, (done, checksum)))
            return step.key, done, checksum

        timed = clock.seconds < math.inf
        key, self.cached, checksum = step_cache.cached(
            "teacher", lambda: [self.identity, wanted], work, timed
        )
        if not self._file:
            self._file = step_cache.file(key).open("a+b")
            if not self._is_intact(self.cached, checksum):
                # As many views as before, so that the trainings that used them stay cached.
                list(self._fill(0, 0, self.cached))

    @property
    def _row_bytes(self) -> int:
        return 4 * sum(shape.numel() for shape in self._shapes)

    def _is_intact(self, rows: int, checksum: int) -> bool:
        """Return whether the file starts with that many rows, exactly as they were written."""
        assert self._file
        self._file.seek(0)
        left, found = rows * self._row_bytes, 0
        while block := self._file.read(min(left, READ_BYTES)):
            left, found = left - len(block), zlib.crc32(block, found)
        return (left, found) == (0, checksum)

    def _fill(
        self, done: int, checksum: int, wanted: int, clock: Clock | None = None
    ) -> Iterator[tuple[int, int]]:
        """Write the rows after the first `done`. Yield their count and checksum after each batch.

        The file is never mapped: it would count as memory, and a full disk would kill us.
        """
        file = self._file
        assert file
        file.truncate(self._row_bytes * done)
        size, mapped = (BATCH, map) if self.device.type == "cpu" else (GPU_BATCH, ahead)
        parts = (range(start, min(start + size, wanted)) for start in range(done, wanted, size))
        with progress.task("Running the teacher") as update:
            for images in mapped(partial(self.network.render, self.views), parts):
                logits, features = self._run(images)
                rows = torch.cat([tensor.flatten(1) for tensor in (logits, *features)], dim=1)
                file.write(content := rows.cpu().numpy().tobytes())
                file.flush()
                done, checksum = done + len(rows), zlib.crc32(content, checksum)
                yield done, checksum
                update(max(done / wanted, clock.share_used if clock else 0))
                if clock and not clock.left and done >= 4 * BATCH:
                    break

    def _read(self, views: np.ndarray) -> Tensor:
        assert self._file
        rows = bytearray()
        for view in views.tolist():
            self._file.seek(view * self._row_bytes)
            rows += self._file.read(self._row_bytes)
        if len(rows) != len(views) * self._row_bytes:
            raise InputError("The teacher's cache in .work is truncated. The same command resumes.")
        return torch.frombuffer(rows, dtype=torch.float32).view(len(views), -1)

    def _outputs(self, rows: Tensor) -> Outputs:
        """Split flat rows of the cache into logits and feature maps."""
        parts = rows.split([shape.numel() for shape in self._shapes], dim=1)
        logits, *features = map(Tensor.unflatten, parts, repeat(1), self._shapes)
        return Outputs(logits, features)

    @torch.no_grad()
    def _run(self, images: Tensor) -> Outputs:
        with mixed_precision(self.device):
            logits, features = forward(self.network.module, images.to(self.device), self.layers)
        return Outputs(logits, [pool(feature) if self.pooled else feature for feature in features])
