"""From a file to the upright 8-bit picture that a viewer shows."""

import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from compress.data.source import Source
from compress.errors import InputError

MOST_PIXELS = 120_000_000
MOST_ELONGATION = 100  # Resizing by the short side would make a longer strip huge.
# How to undo each EXIF orientation.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
PALE = 224  # A drawing with nothing darker than this would vanish on white.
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
            return _as_shown(stored)
    except Exception as error:  # Pillow's parsers raise many kinds on a damaged file.
        raise InputError(f"Cannot read {file} as an image: {error}") from error


def encoded(image: Image.Image) -> bytes:
    """Return the bytes of a lossless file that decodes to the picture as a viewer shows it."""
    _as_shown(image).save(content := BytesIO(), "TIFF", compression="tiff_lzw")
    return content.getvalue()


def _as_shown(stored: Image.Image) -> Image.Image:
    """Return a copy that is upright, opaque, and 8-bit grey or RGB."""
    stored.load()  # This turns a TIFF upright, and removes its orientation.
    # ImageOps.exif_transpose also writes the other tags back, and fails on any that is mistyped.
    turn = TURNS.get(stored.getexif().get(ExifTags.Base.Orientation, 1))
    image = stored.copy() if turn is None else stored.transpose(turn)
    if image.mode.startswith(("I", "F")):
        return _in_8_bits(image)
    if image.has_transparency_data:
        return _flattened(image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey values, which Pillow's own conversion would clip."""
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    low, high = min(0.0, float(values.min())), float(values.max())
    # Floats and 32-bit integers do not say what white is, so the usual range that they fill is
    # taken. If they fill none, they are stretched.
    if image.mode.startswith("I;16"):
        high = 65535
    elif low == 0:
        high = 1 if high <= 1 else next((w for w in (255, 65535) if w / 16 < high <= w), high)
    return Image.fromarray(((values - low) / (high - low or 1) * 255).round().astype(np.uint8))


def _flattened(image: Image.Image) -> Image.Image:
    """Lay an RGBA picture on white, or on black if it is a pale drawing."""
    alpha = image.getchannel("A")
    visible = np.asarray(image.convert("L"))[np.asarray(alpha) > 0]
    ground = Image.new(
        "RGB", image.size, "black" if visible.size and visible.min() > PALE else "white"
    )
    ground.paste(image, mask=alpha)
    return ground
