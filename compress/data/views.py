"""Augmented views of the training images.

A view is an integer that determines an image, a crop and a flip. So the teacher and the student can
each render it at their own resolution, and a cached teacher output always matches its input.
View `v` shows image `v % len(views)`. The first pass through the images is the plain centre crop,
the second is its mirror image if flips are on, and later passes are random crops.
"""

import math
from collections.abc import Iterable
from copy import copy
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import rgb_to_grayscale

from compress.config.stages import Augment
from compress.data.preprocess import Preprocess
from compress.data.splits import Split
from compress.data.store import ImageStore


class Views:
    """The augmented training set. Its images are shuffled, so that any prefix is a fair sample."""

    def __init__(
        self,
        split: Split,
        framing: Preprocess,
        augment: Augment,
        seed: int,
        scratch: Path | None = None,
    ) -> None:
        """`framing` is the preprocessing whose centre crop the plain view shows, at any size."""
        self.split = split.sample(len(split))
        self.probed = self.split  # for head fits; a run replaces missing labels with predictions
        self.augment = augment
        self.seed = seed
        self.framing = framing
        # A little above the input size, so that a zoomed view keeps its detail.
        self._store = ImageStore(self.split.files, math.ceil(1.1 * framing.short_side), scratch)

    def __len__(self) -> int:
        return len(self.split)

    @property
    def identity(self) -> list[object]:
        """The settings that determine the views besides the data, for use in cache keys."""
        return [self.framing, self.augment, self.seed]

    def zoomed(self, area: float) -> "Views":
        """Return views that show the central `area` of these, from the same decoded images."""
        views = copy(self)
        enlarged = self.framing.at(round(min(self.framing.size) / math.sqrt(area)))
        views.framing = self.framing.model_copy(update={"resize": enlarged.resize})
        return views

    def bytes_needed(self) -> int:
        """Estimate the disk space that the decoded images take."""
        return self._store.bytes_needed()

    def key(self, view: int) -> bytes:
        """Return 16 bytes that determine the view, and stay the same if other images change."""
        epoch, index = divmod(view, len(self))
        return self._store.digest(index) + epoch.to_bytes(4)

    def render(self, views: Iterable[int], preprocess: Preprocess) -> Tensor:
        """Render the views as a normalised float32 NCHW batch, channels-last in memory."""
        pixels = torch.cat([self._pixels(int(view), preprocess) for view in views])
        scale, shift = (torch.from_numpy(part)[:, None, None] for part in preprocess.affine())
        return torch.addcmul(shift, pixels.float(), scale)

    def _pixels(self, view: int, preprocess: Preprocess) -> Tensor:
        """Render one view as a uint8 batch of one image, at the size that `preprocess` gives."""
        epoch, index = divmod(view, len(self))
        image = self._store[index]
        random = Random(self.seed.to_bytes(8) + self.key(view))
        plain = epoch < (2 if self.augment.flip else 1)
        rows, columns = self._window(image, None if plain else random)
        window = torch.from_numpy(np.ascontiguousarray(image[rows, columns]))
        crop = window[None].permute(0, 3, 1, 2)
        if crop.shape[1] > preprocess.channels:
            crop = rgb_to_grayscale(crop)
        # Antialiased uint8 resizing in torch follows Pillow's, and is several times faster.
        mode = "bilinear" if preprocess.interpolation in ("nearest", "bilinear") else "bicubic"
        crop = F.interpolate(crop, preprocess.size, mode=mode, antialias=True)
        if self.augment.flip and (epoch == 1 if plain else random.random() < 0.5):
            crop = crop.flip(3)
        crop = crop.expand(1, preprocess.channels, -1, -1)
        return crop.contiguous(memory_format=torch.channels_last)

    def _window(self, image: np.ndarray, random: Random | None) -> tuple[slice, slice]:
        """Return the rows and columns that a view shows.

        That is the centre crop, which is zoomed, stretched and moved if `random` is given.
        """
        full = image.shape[:2]
        axes = zip(full, self.framing.size, self.framing.resized(*full), strict=True)
        lengths = [length * cropped / resized for length, cropped, resized in axes]
        offsets = [0.5, 0.5]
        if random and self.augment.crop < 1:
            area = random.uniform(self.augment.crop, 1)
            stretch = (1 / self.augment.crop) ** random.uniform(-0.15, 0.15)
            lengths = [
                lengths[0] * math.sqrt(area) * stretch,
                lengths[1] * math.sqrt(area) / stretch,
            ]
            offsets = [random.random(), random.random()]

        def span(whole: int, extent: float, offset: float) -> slice:
            length = min(whole, max(1, round(extent)))
            start = round((whole - length) * offset)
            return slice(start, start + length)

        return span(full[0], lengths[0], offsets[0]), span(full[1], lengths[1], offsets[1])
