"""The one definition of how an image becomes a network's input."""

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
    """A resize, a centre crop and a normalisation. An exported file stores it as `preprocess`."""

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
        """The short side of an image after resizing and before cropping, in pixels."""
        return self.resize if isinstance(self.resize, int) else min(self.resize)

    def at(self, resolution: int) -> Self:
        """Return the same preprocessing, scaled so that the crop's short side is `resolution`."""

        def scaled(length: int) -> int:
            return round(length * resolution / min(self.size))

        old = self.resize
        resize = scaled(old) if isinstance(old, int) else tuple(map(scaled, old))
        return self.model_copy(update={"resize": resize, "size": tuple(map(scaled, self.size))})

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and width that an image of this size has after resizing."""
        if not isinstance(self.resize, int):
            return self.resize
        short = min(height, width)
        return height * self.resize // short, width * self.resize // short

    def pixels(self, image: Image.Image) -> np.ndarray:
        """Resize and crop an image, and return it as uint8, height x width x channels."""
        height, width = self.resized(image.height, image.width)
        image = image.convert("RGB" if self.channels == 3 else "L")
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        top, left = round((height - self.size[0]) / 2), round((width - self.size[1]) / 2)
        pixels = np.atleast_3d(np.asarray(image))
        return pixels[top : top + self.size[0], left : left + self.size[1]]

    def read(self, files: Sequence[Source]) -> np.ndarray:
        """Decode, resize and crop the files, and return them as a uint8 NHWC batch."""
        return np.stack([self.pixels(decode(file)) for file in files])

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the per-channel scale and shift that normalise pixels in 0..255."""
        mean, std = np.array(self.mean), np.array(self.std)
        return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)

    def normalise(self, pixels: np.ndarray) -> np.ndarray:
        """Convert a uint8 NHWC batch to normalised float32 NCHW."""
        scale, shift = self.affine()
        batch = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return batch * scale[:, None, None] + shift[:, None, None]
