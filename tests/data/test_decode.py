import numpy as np
import pytest
from PIL import ExifTags, Image

from compress import InputError
from compress.data.decode import decode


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
