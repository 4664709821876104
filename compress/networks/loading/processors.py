"""Measuring what an image processor does, since its settings do not describe it completely."""

from collections.abc import Callable
from itertools import product
from typing import get_args

import numpy as np
from PIL import Image

from compress.config.fields import Interpolation
from compress.errors import InputError
from compress.networks.contract.parts import Contract

HEIGHT, WIDTH = 480, 640
TOLERANCE = 3  # grey levels, on average

Processor = Callable[[Image.Image], np.ndarray]  # It returns channels x height x width.


def measured_contract(process: Processor) -> Contract:
    """Return the contract that reproduces the processor's output. Raise InputError if none does.

    Plain colours reveal the normalisation and the channel order. A test pattern reveals the
    resizing and the interpolation.
    """
    colours = "black", "white", "red"
    black, white, red = (process(Image.new("RGB", (WIDTH, HEIGHT), each)) for each in colours)
    low, span = black.mean((1, 2), dtype=float), (white - black).mean((1, 2), dtype=float)

    def levels(tensor: np.ndarray) -> np.ndarray:
        return 255 * (tensor - low[:, None, None]) / span[:, None, None]

    is_bgr = levels(red)[2].mean() > levels(red)[0].mean()
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    waves = 128 + 100 * np.sin(x / 24 + y**2 / 20000) * np.cos(y / 20)
    planes = np.stack([255 * x / WIDTH, 255 * y / HEIGHT, waves], axis=2)
    picture = Image.fromarray(planes.round().astype(np.uint8))
    expected = levels(process(picture))[:: -1 if is_bgr else 1]

    def error(contract: Contract) -> float:
        pixels = contract.preprocess.pixels(picture).transpose(2, 0, 1)
        return float(np.abs(pixels - expected).mean((1, 2)).max())

    # The slope of the green ramp tells the height that the picture was resized to.
    size = black.shape[1:]
    slope = np.polyfit(range(size[0]), expected[1].mean(1), 1)[0]
    resized = round(255 / max(slope, 255 / (4 * size[0])))
    lengths = range(resized - 2, resized + 3)
    resizes = [size, *((n,) for n in lengths), *((n, n) for n in lengths)]
    common = {
        "input_size": size,
        "channel_order": "bgr" if is_bgr else "rgb",
        "mean": (0 - low / span).round(6).tolist(),
        "std": (1 / span).round(6).tolist(),
        "head_activation": None,
    }
    contracts = (
        Contract.model_validate(common | {"resize": resize, "interpolation": interpolation})
        for resize, interpolation in product(resizes, get_args(Interpolation))
    )
    best = min((each for each in contracts if each.crop_fits), key=error)
    if not error(best) <= TOLERANCE:
        raise InputError(
            "The model's image processor does more than resize, crop and normalise. Build its "
            "other steps into the model, in a file.py:factory."
        )
    return best
