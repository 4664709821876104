"""Decoding a file into the upright 8-bit image that a viewer would show."""

import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from compress.data.source import Source
from compress.errors import InputError

MAX_PIXELS = 120_000_000
MAX_ELONGATION = 100  # Resizing by the short side would make a longer strip huge.
# How to undo each EXIF orientation.
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
PALE = 224  # A drawing with nothing darker than this would vanish on white.
# `decode` refuses huge images itself, so Pillow's warning about them adds nothing.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(file: Source, at_least: int | None = None) -> Image.Image:
    """Decode an image to upright 8-bit grey or RGB.

    Raise InputError if that fails. If `at_least` is given, a JPEG may be decoded faster at a
    reduced size, with a short side of at least that many pixels.
    """
    try:
        with Image.open(file if isinstance(file, Path) else BytesIO(file.read_bytes())) as stored:
            short, long = sorted(stored.size)
            if short * long > MAX_PIXELS or long > MAX_ELONGATION * short:
                raise ValueError(
                    f"at {stored.width} x {stored.height} it is past the limit of "
                    f"{MAX_PIXELS // 10**6} megapixels, or of {MAX_ELONGATION}:1 in shape"
                )
            if at_least:
                stored.draft(None, (at_least, at_least))
            return _as_shown(stored)
    except Exception as error:  # Pillow's parsers raise many kinds on a damaged file.
        raise InputError(f"Cannot read {file} as an image: {error}") from error


def encoded(image: Image.Image) -> bytes:
    """Return the bytes of a lossless file that decodes to the image as a viewer shows it."""
    _as_shown(image).save(content := BytesIO(), "TIFF", compression="tiff_lzw")
    return content.getvalue()


def _as_shown(stored: Image.Image) -> Image.Image:
    """Return a copy that is upright, opaque, and 8-bit grey or RGB."""
    stored.load()  # This turns a TIFF upright, and removes its orientation.
    # ImageOps.exif_transpose also writes the other tags back, and fails on any that is mistyped.
    transpose = TRANSPOSES.get(stored.getexif().get(ExifTags.Base.Orientation, 1))
    image = stored.copy() if transpose is None else stored.transpose(transpose)
    if image.mode.startswith(("I", "F")):
        return _in_8_bits(image)
    if image.has_transparency_data:
        return _flattened(image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit, 32-bit or float grey values to 8 bits.

    Pillow's conversion would clip them. Floats and 32-bit integers do not say which value is white,
    so it is taken to be 1, 255 or 65535 if the values fill that range. Otherwise they are stretched
    to fill 0..255.
    """
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    low, high = min(0.0, float(values.min())), float(values.max())
    if image.mode.startswith("I;16"):
        high = 65535
    elif low == 0:
        high = 1 if high <= 1 else next((w for w in (255, 65535) if w / 16 < high <= w), high)
    return Image.fromarray(((values - low) / (high - low or 1) * 255).round().astype(np.uint8))


def _flattened(image: Image.Image) -> Image.Image:
    """Lay an RGBA image on white, or on black if it is a pale drawing."""
    alpha = image.getchannel("A")
    visible = np.asarray(image.convert("L"))[np.asarray(alpha) > 0]
    colour = "black" if visible.size and visible.min() > PALE else "white"
    background = Image.new("RGB", image.size, colour)
    background.paste(image, mask=alpha)
    return background
