"""From a file to an upright 8-bit picture."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from compress.errors import InputError


def decode(file: Path, at_least: int | None = None) -> Image.Image:
    """Read a picture. With `at_least`, a JPEG may come back reduced to that short side, faster."""
    try:
        with Image.open(file) as stored:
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
