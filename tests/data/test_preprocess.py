import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from compress.data.preprocess import Preprocess


@given(st.integers(20, 90), st.integers(20, 90))
def test_it_is_what_torchvision_computes(height, width):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    ours = Preprocess(resize=37, size=(32, 32))
    theirs = transforms.Compose(
        [
            transforms.Resize(37, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(32),
            transforms.ToTensor(),
            transforms.Normalize(ours.mean, ours.std),
        ]
    )
    assert np.allclose(ours.normalise(ours.pixels(image)[None])[0], theirs(image), atol=1e-5)


def test_a_lower_resolution_keeps_the_framing():
    lowered = Preprocess(resize=256, size=(224, 224)).at(128)
    assert (lowered.resize, lowered.size) == (146, (128, 128))
    wide = Preprocess(resize=(64, 128), size=(64, 128)).at(32)
    assert (wide.resize, wide.size) == ((32, 64), (32, 64))
