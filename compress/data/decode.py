"""From a file to an upright 8-bit picture."""

import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from compress.data.source import Source
from compress.errors import InputError

MOST_PIXELS = 120_000_000
MOST_ELONGATION = 100  # Resizing by the short side would make a longer strip huge.
# Our own limit is stricter than Pillow's error, and needs no warning before it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(file: Source, at_least: int | None = None) -> Image.Image:
    """Read a picture. With `at_least`, a JPEG may come back reduced to that short side, faster."""
    try:
        with Image.open(file if isinstance(file, Path) else BytesIO(file.read_bytes())) as stored:
            short, long = sorted(stored.size)
            if short * long > MOST_PIXELS or long > MOST_ELONGATION * short:
                raise ValueError(
                    f"at {stored.width} x {stored.height} it is past the limit of "
                    f"{MOST_PIXELS // 10**6} megapixels, or of {MOST_ELONGATION}:1 in shape"
                )
            if at_least:
                stored.draft(None, (at_least, at_least))
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {file} as an image: {error}") from error
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values instead of scaling them.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns on the direct way from a palette with alpha.
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def encoded(image: Image.Image) -> bytes:
    """A file's bytes, upright and with nothing lost."""
    ImageOps.exif_transpose(image).save(content := BytesIO(), "TIFF", compression="tiff_lzw")
    return content.getvalue()
