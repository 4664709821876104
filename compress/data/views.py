"""Augmented views of the training images.

A view is a number. It alone fixes the image, the crop and the flip, so teacher and student can
each render it at their own resolution, and a cached output can never belong to another picture.
View `v` shows image `v % len(views)`: the first round through the images is the plain centre crop,
the second its mirror, and later rounds are random crops.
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
    def __init__(
        self,
        split: Split,
        framing: Preprocess,
        augment: Augment,
        seed: int,
        scratch: Path | None = None,
    ) -> None:
        """`framing` is the preprocessing whose centre crop the plain view shows, at any size."""
        # Shuffled, so that the first n views are a fair sample for any n.
        self.split = split.sample(len(split))
        self.probed = self.split  # Its first images again, with guesses for any missing labels.
        self.augment = augment
        self.seed = seed
        self.framing = framing
        # A little above the input size, so that a zoomed view keeps its detail.
        self._store = ImageStore(self.split.files, math.ceil(1.1 * framing.short_side), scratch)

    def __len__(self) -> int:
        return len(self.split)

    @property
    def identity(self) -> list[object]:
        """All that its pictures depend on, besides the data."""
        return [self.framing, self.augment, self.seed]

    def zoomed(self, area: float) -> "Views":
        """Return views that show the central `area` of these, from the same decoded pictures."""
        views = copy(self)
        enlarged = self.framing.at(round(min(self.framing.size) / math.sqrt(area)))
        views.framing = self.framing.model_copy(update={"resize": enlarged.resize})
        return views

    def bytes_needed(self) -> int:
        return self._store.bytes_needed()

    def render(self, views: Iterable[int], preprocess: Preprocess) -> Tensor:
        """A normalised float32 batch, channels last in memory."""
        pixels = torch.cat([self._pixels(int(view), preprocess) for view in views])
        scale, shift = (torch.from_numpy(part)[:, None, None] for part in preprocess.affine())
        return torch.addcmul(shift, pixels.float(), scale)

    def _pixels(self, view: int, preprocess: Preprocess) -> Tensor:
        turn, index = divmod(view, len(self))
        image = self._store[index]
        random = Random(f"{self.seed} {view}")
        plain = turn < (2 if self.augment.flip else 1)
        rows, columns = self._window(image, None if plain else random)
        crop = torch.from_numpy(np.ascontiguousarray(image[rows, columns]))[None].permute(
            0, 3, 1, 2
        )
        if crop.shape[1] > preprocess.channels:
            crop = rgb_to_grayscale(crop)
        # Antialiased uint8 resizing in torch follows Pillow's, and is several times faster.
        mode = "bilinear" if preprocess.interpolation in ("nearest", "bilinear") else "bicubic"
        crop = F.interpolate(crop, preprocess.size, mode=mode, antialias=True)
        if self.augment.flip and (turn == 1 if plain else random.random() < 0.5):
            crop = crop.flip(3)
        return crop.expand(1, preprocess.channels, -1, -1).contiguous(
            memory_format=torch.channels_last
        )

    def _window(self, image: np.ndarray, random: Random | None) -> tuple[slice, slice]:
        """The part of the image that a view shows: the centre crop, zoomed and moved at random."""
        full = image.shape[:2]
        sides = [
            f * s / r
            for f, s, r in zip(full, self.framing.size, self.framing.resized(*full), strict=True)
        ]
        places = [0.5, 0.5]
        if random and self.augment.crop < 1:
            area = random.uniform(self.augment.crop, 1)
            stretch = (1 / self.augment.crop) ** random.uniform(-0.15, 0.15)
            sides = [sides[0] * math.sqrt(area) * stretch, sides[1] * math.sqrt(area) / stretch]
            places = [random.random(), random.random()]

        def span(whole: int, side: float, place: float) -> slice:
            length = min(whole, max(1, round(side)))
            start = round((whole - length) * place)
            return slice(start, start + length)

        return span(full[0], sides[0], places[0]), span(full[1], sides[1], places[1])
