"""The one definition of how a picture becomes a network's input."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from PIL import Image
from pydantic import BaseModel

from compress.config.fields import Interpolation
from compress.data.decode import decode
from compress.data.source import Source

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Preprocess(BaseModel, frozen=True):
    """Resize, crop the centre, normalise. An exported file carries this as its `preprocess`."""

    resize: int | tuple[int, int]  # the short side, or height and width
    size: tuple[int, int]
    interpolation: Interpolation = "bicubic"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def short_side(self) -> int:
        """The short side of a picture once it is resized."""
        return self.resize if isinstance(self.resize, int) else min(self.resize)

    def at(self, side: int) -> Self:
        """The same framing at another resolution, given as the crop's short side."""

        def scaled(length: int) -> int:
            return round(length * side / min(self.size))

        resize = self.resize
        resize = (
            scaled(resize) if isinstance(resize, int) else (scaled(resize[0]), scaled(resize[1]))
        )
        return self.model_copy(update={"resize": resize, "size": tuple(map(scaled, self.size))})

    def resized(self, height: int, width: int) -> tuple[int, int]:
        if not isinstance(self.resize, int):
            return self.resize
        short = min(height, width)
        return height * self.resize // short, width * self.resize // short

    def pixels(self, image: Image.Image) -> np.ndarray:
        """The crop as uint8, height x width x channels."""
        height, width = self.resized(image.height, image.width)
        image = image.convert("RGB" if self.channels == 3 else "L")
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        top, left = round((height - self.size[0]) / 2), round((width - self.size[1]) / 2)
        return np.atleast_3d(np.asarray(image))[
            top : top + self.size[0], left : left + self.size[1]
        ]

    def read(self, files: Sequence[Source]) -> np.ndarray:
        """A uint8 NHWC batch."""
        return np.stack([self.pixels(decode(file)) for file in files])

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and shift, one a channel, that normalise pixels in 0..255."""
        mean, std = np.array(self.mean), np.array(self.std)
        return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)

    def normalise(self, pixels: np.ndarray) -> np.ndarray:
        """From a uint8 NHWC batch to float32 NCHW."""
        scale, shift = self.affine()
        batch = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return batch * scale[:, None, None] + shift[:, None, None]
