"""Training images, each decoded once and then kept on disk."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from PIL import Image

from compress.data.decode import decode
from compress.data.source import Source


class ImageStore:
    """uint8 pictures with a short side of at most `side`, in one scratch file."""

    def __init__(self, files: list[Source], side: int, scratch: Path | None = None) -> None:
        self.files = files
        self.side = side
        self._file: IO[bytes] = TemporaryFile(dir=scratch)  # noqa: SIM115 (it lives as long as we do)
        self._places: dict[int, tuple[int, tuple[int, ...]]] = {}

    def __getitem__(self, index: int) -> np.ndarray:
        """Height x width x channels, with one channel for a grey picture."""
        if index not in self._places:
            pixels = self._decode(self.files[index])
            self._places[index] = self._file.seek(0, 2), pixels.shape
            self._file.write(pixels.tobytes())
        offset, shape = self._places[index]
        self._file.seek(offset)
        stored = bytearray(self._file.read(shape[0] * shape[1] * shape[2]))
        return np.frombuffer(stored, np.uint8).reshape(shape)

    def __del__(self) -> None:
        self._file.close()

    def _decode(self, file: Source) -> np.ndarray:
        image = decode(file, at_least=2 * self.side)
        if (scale := self.side / min(image.size)) < 1:
            size = round(image.width * scale), round(image.height * scale)
            image = image.resize(size, Image.Resampling.BICUBIC)
        return np.atleast_3d(np.asarray(image))
