import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from compress import InputError
from compress.data.decode import decode, encoded


def test_a_photo_on_its_side_comes_upright(tmp_path):
    upright = np.zeros((40, 20, 3), np.uint8)
    upright[:20] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.jpg", exif=exif, quality=95)
    assert np.abs(np.asarray(decode(tmp_path / "a.jpg"), int) - upright).mean() < 3


def test_16_bit_grey_gives_the_picture_of_its_8_bit_copy(tmp_path):
    gradient = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(gradient * 257).save(tmp_path / "a.png")
    assert np.array_equal(decode(tmp_path / "a.png"), gradient)


@pytest.mark.parametrize("mode", ["RGBA", "P", "CMYK", "LA", "1"])
def test_other_modes_give_the_same_colour(tmp_path, mode):
    Image.new("RGB", (8, 8), "white").convert(mode).save(tmp_path / "a.tiff")
    assert (np.asarray(decode(tmp_path / "a.tiff")) == 255).all()


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_once(tmp_path, orientation, suffix):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    Image.effect_noise((6, 4), 50).save(file := tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(file) as stored:
        (again := tmp_path / "again").write_bytes(encoded(stored))
    with Image.open(file) as stored:
        expected = ImageOps.exif_transpose(stored)
    assert np.array_equal(decode(file), expected) and np.array_equal(decode(again), expected)


def test_a_mistyped_exif_tag_does_not_stop_the_turn(tmp_path):
    orientation = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    assert decode(tmp_path / "a.jpg").size == (20, 40)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_a_drawing_on_a_transparent_ground_shows(tmp_path, mode, ink, ground):
    drawing = Image.new("RGBA", (2, 1), (ink, ink, ink, 0))
    drawing.putpixel((0, 0), (ink, ink, ink, 255))
    drawing.convert(mode).save(tmp_path / "a.png")
    assert np.asarray(decode(tmp_path / "a.png").convert("L")).tolist() == [[ink, ground]]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([0, 0.2, 0.8], np.float32, [0, 51, 204]),
        ([0, 51, 204], np.float32, [0, 51, 204]),
        ([0, 51, 204], np.int32, [0, 51, 204]),
        ([0, 51 * 257, 204 * 257], np.int32, [0, 51, 204]),
        ([-1000, 0, 4000], np.int32, [0, 51, 255]),
        ([np.nan, 0.6, 3], np.float32, [0, 51, 255]),
    ],
)
def test_float_and_32_bit_values_fill_8_bits(tmp_path, values, kind, expected):
    Image.fromarray(np.array([values], kind)).save(tmp_path / "a.tiff")
    assert np.asarray(decode(tmp_path / "a.tiff")).tolist() == [expected]


def test_a_truncated_file_is_named(tmp_path):
    Image.effect_noise((64, 64), 50).save(file := tmp_path / "cut.jpg")
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        decode(file)


@pytest.mark.parametrize("size", [(12_000, 11_000), (1, 200)])
def test_a_picture_past_the_limits_is_refused_unread(tmp_path, size):
    Image.new("1", size).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="past the limit"):
        decode(tmp_path / "a.png")
