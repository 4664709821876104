"""A disk cache of decoded training images, so that each is decoded only once."""

from hashlib import sha256
from pathlib import Path

import numpy as np
from PIL import Image

from compress.data.decode import decode
from compress.data.source import Source, Spool

DISK_LIMIT = 20 * 10**9  # Images that do not fit are decoded each time.


class ImageStore:
    """Decoded uint8 images, reduced to at most `short_side` and cached in a scratch file."""

    def __init__(self, files: list[Source], short_side: int, scratch: Path | None = None) -> None:
        self.files = files
        self.short_side = short_side
        self._spool = Spool(scratch)
        self._locations = np.zeros((len(files), 4), np.int64)  # offset, height, width, channels
        self._bytes = 0
        self._digests: dict[int, bytes] = {}

    def __getitem__(self, index: int) -> np.ndarray:
        """Return an image as height x width x channels. A grey image has one channel."""
        offset, height, width, channels = self._locations[index].tolist()
        if height:
            stored = bytearray(self._spool.read(offset, height * width * channels))
            return np.frombuffer(stored, np.uint8).reshape(height, width, channels)
        pixels = self._decode(self.files[index])
        if self._bytes < DISK_LIMIT:
            self._bytes += pixels.nbytes
            self._locations[index] = self._spool.add("", pixels.tobytes()).offset, *pixels.shape
        return pixels

    def digest(self, index: int) -> bytes:
        """Return 12 bytes that stand for an image's pixels, whatever its name and place."""
        if index not in self._digests:
            self._digests[index] = sha256(self[index].tobytes()).digest()[:12]
        return self._digests[index]

    def bytes_needed(self) -> int:
        """Estimate the disk space that caching every image takes, from the first few."""
        mean = np.mean([self[index].nbytes for index in range(min(16, len(self.files)))])
        return min(DISK_LIMIT, round(mean * len(self.files)))

    def _decode(self, file: Source) -> np.ndarray:
        image = decode(file, at_least=2 * self.short_side)
        if (scale := self.short_side / min(image.size)) < 1:
            size = round(image.width * scale), round(image.height * scale)
            image = image.resize(size, Image.Resampling.BICUBIC)
        return np.atleast_3d(np.array(image))
