"""Training images, each decoded once and then kept on disk."""

from pathlib import Path

import numpy as np
from PIL import Image

from compress.data.decode import decode
from compress.data.source import Source, Spool

DISK_LIMIT = 20 * 10**9  # Pictures that do not fit are decoded each time.


class ImageStore:
    """uint8 pictures with a short side of at most `side`, in one scratch file."""

    def __init__(self, files: list[Source], side: int, scratch: Path | None = None) -> None:
        self.files = files
        self.side = side
        self._spool = Spool(scratch)
        self._places = np.zeros((len(files), 4), np.int64)  # offset, height, width, channels
        self._bytes = 0

    def __getitem__(self, index: int) -> np.ndarray:
        """Height x width x channels, with one channel for a grey picture."""
        offset, height, width, channels = self._places[index].tolist()
        if height:
            stored = bytearray(self._spool.read(offset, height * width * channels))
            return np.frombuffer(stored, np.uint8).reshape(height, width, channels)
        pixels = self._decode(self.files[index])
        if self._bytes < DISK_LIMIT:
            self._bytes += pixels.nbytes
            self._places[index] = self._spool.add("", pixels.tobytes()).offset, *pixels.shape
        return pixels

    def bytes_needed(self) -> int:
        """Once every picture has been used, judged from the first few."""
        mean = np.mean([self[index].nbytes for index in range(min(16, len(self.files)))])
        return min(DISK_LIMIT, round(mean * len(self.files)))

    def _decode(self, file: Source) -> np.ndarray:
        image = decode(file, at_least=2 * self.side)
        if (scale := self.side / min(image.size)) < 1:
            size = round(image.width * scale), round(image.height * scale)
            image = image.resize(size, Image.Resampling.BICUBIC)
        return np.atleast_3d(np.array(image))
