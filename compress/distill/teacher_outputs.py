"""The teacher's outputs for views of the training images: computed once, then read from disk."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from compress.data.views import Views
from compress.distill.device import CPU, mixed_precision
from compress.distill.features import forward
from compress.distill.losses import Outputs
from compress.distill.losses.pooled_features import pool
from compress.distill.row_file import RowFile
from compress.networks.ensemble import Ensemble
from compress.networks.fold import folded
from compress.networks.network import Network
from compress.runtime import distributed, progress, step_cache
from compress.runtime.clock import Clock
from compress.runtime.parallel import ahead
from compress.tasks.task import NO_TARGET

BATCH, GPU_BATCH = 16, 64
CACHE_LIMIT = 4 * 10**9
SPARE_SHARE = 1 / 3


class TeacherOutputs:
    """The training targets for each view. The first `cached` views are read from a file.

    If none is cached, the network runs on every batch. The file knows a view by its image's pixels,
    so it still serves after images are added or removed.
    """

    def __init__(
        self,
        network: Network,
        views: Views,
        layers: Sequence[str],
        pooled: bool,
        device: torch.device = CPU,
        temperature: float = 1,
        precision: str = "float32",
    ) -> None:
        # Folding is faster, but would change what a layer before a norm gives.
        reads_a_layer = any(layer.name in layers for layer in network.structure.layers)
        self.network = (network if reads_a_layer else folded(network)).copy()
        if isinstance(self.network.module, Ensemble):
            self.network.module.temperature = temperature
        softening = temperature if network.members else None
        settings = layers, pooled, softening, device.type, precision
        self.identity = [network.identity, views.identity, *settings]
        self.precision = precision
        self.layers = layers
        self.pooled = pooled
        self.cached = 0
        self.served = 0  # the views that have targets; with 0, all do
        self.members: np.ndarray | None = None  # the images that have targets, if any is not cached
        self._class_means: dict[int, Tensor] = {}  # for each such image
        self._shapes: list[torch.Size] = []
        self._file: RowFile | None = None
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
        return vars(self) | {"network": network, "views": None, "_file": None, "_class_means": {}}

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

    def cache(
        self, wanted: int, clock: Clock, scratch: Path | None = None, enough: float = math.inf
    ) -> None:
        """Cache the first `wanted` views, or as many as the clock and the disk limit allow.

        Views past the first `enough` get only a part of the clock.
        """
        logits, features = self._run(self.network.render(self.views, [0]))
        self._shapes = [tensor.shape[1:] for tensor in (logits, *features)]
        if (fitting := CACHE_LIMIT // self._row_bytes) < min(wanted, len(self.views)):
            progress.say("The teacher's feature maps are too large to cache; it runs at each step.")
            return
        wanted = min(wanted, fitting)

        path = step_cache.lasting_file("teacher", self.identity)
        file = path.open("a+b") if path else TemporaryFile(dir=scratch)  # noqa: SIM115
        self._file = RowFile(file, self._row_bytes)

        def work(step: step_cache.Step) -> int:
            step.resumed()  # The rows are in the file; this only charges their time to the clock.
            done = 0
            with progress.task("Running the teacher") as update:
                for done in self._fill(wanted):
                    step.save_if_due(lambda: True)
                    used = clock.share_used / (SPARE_SHARE if done >= enough else 1)
                    update(max(done / wanted, min(1, used)))
                    if used >= 1 and done >= 4 * BATCH:
                        break
            return done

        timed = clock.seconds < math.inf
        self.cached = step_cache.cached("teacher", lambda: [self.identity, wanted], work, timed)
        # If rows were lost, as many are made again, so that trainings on them stay cached.
        list(self._fill(self.cached))
        self.served = self.cached

    def extend(self, views_per_image: int) -> None:
        """Serve this many views of each image, from the outputs for those that are cached.

        A view takes the outputs for its image's first view, or else their mean for its class.
        Such targets are rough, but a student that sees the same few views overfits them.
        """
        images = len(self.views)
        self.served = max(self.cached, views_per_image * images)
        if self.cached >= images:
            return
        labels = self.network.task.targets(self.views.split)
        means = {
            label: self._read(np.flatnonzero(labels[: self.cached] == label)).mean(0)
            for label in set(labels[: self.cached]) - {NO_TARGET}
        }
        others = range(self.cached, images)
        self._class_means = {at: means[labels[at]] for at in others if labels[at] in means}
        self.members = np.array([*range(self.cached), *self._class_means])

    @property
    def _row_bytes(self) -> int:
        return 4 * sum(shape.numel() for shape in self._shapes)

    def _fill(self, wanted: int) -> Iterator[int]:
        """Add those of the first `wanted` views that the file lacks, and yield how many it has."""
        file = self._file
        assert file
        size, mapped = (BATCH, map) if self.device.type == "cpu" else (GPU_BATCH, ahead)

        def missing() -> Iterator[list[int]]:
            batch: list[int] = []
            for view in range(wanted):
                batch += [] if self.views.key(view) in file else [view]
                if batch and (len(batch) == size or view == wanted - 1):
                    yield batch
                    batch = []

        def render(batch: list[int]) -> tuple[list[int], Tensor]:
            return batch, self.network.render(self.views, batch)

        for batch, images in mapped(render, missing()):
            logits, features = self._run(images)
            rows = torch.cat([tensor.flatten(1) for tensor in (logits, *features)], dim=1)
            contents = (row.tobytes() for row in rows.cpu().numpy())
            file.add(zip(map(self.views.key, batch), contents, strict=True))
            yield batch[-1] + 1
        yield wanted

    def _read(self, views: np.ndarray) -> Tensor:
        return torch.stack([self._row(view) for view in views.tolist()])

    def _row(self, view: int) -> Tensor:
        assert self._file
        if view >= self.cached:
            view %= len(self.views)
        if view >= self.cached:
            return self._class_means[view]
        return torch.frombuffer(bytearray(self._file[self.views.key(view)]), dtype=torch.float32)

    def _outputs(self, rows: Tensor) -> Outputs:
        """Split flat rows of the cache into logits and feature maps."""
        parts = rows.split([shape.numel() for shape in self._shapes], dim=1)
        logits, *features = map(Tensor.unflatten, parts, repeat(1), self._shapes)
        return Outputs(logits, features)

    @torch.no_grad()
    def _run(self, images: Tensor) -> Outputs:
        with mixed_precision(self.device, on_cpu=self.precision == "bfloat16"):
            logits, features = forward(self.network.module, images.to(self.device), self.layers)
        return Outputs(logits, [pool(feature) if self.pooled else feature for feature in features])
