"""The ways in which models are commonly trained to take pictures.

Each function stands for one choice, and yields the changes to a contract that are worth trying.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, get_args

import numpy as np

from compress.config.model import Activation
from compress.data.preprocess import IMAGENET_MEAN, IMAGENET_STD
from compress.networks.contract.parts import COMMON_RESOLUTIONS, RESOLUTIONS, Contract
from compress.networks.contract.trial import ContractTrial

Change = dict[str, Any]
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]

NEARBY = 1.35  # the ratio within which the rarer sizes are tried
BYTE = 0.003922  # A std of 1/255 leaves pixels in 0..255.
COLOUR: list[Normalisation] = [
    (IMAGENET_MEAN, IMAGENET_STD),
    ((0.5,) * 3, (0.5,) * 3),
    ((0,) * 3, (1,) * 3),
    ((0,) * 3, (BYTE,) * 3),
]
CAFFE: Normalisation = (0.4076, 0.458, 0.485), (BYTE,) * 3  # in BGR order, as Keras's ResNet too
CIFAR: Normalisation = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)
MNIST: Normalisation = (0.1307,), (0.3081,)
MEASURED_IMAGES = 128


def colours(contract: Contract, trial: ContractTrial) -> Iterator[Change]:
    """Yield each channel order with each normalisation, since either can hide the other."""
    channels = len(contract.mean)
    common = [(mean[:channels], std[:channels]) for mean, std in COLOUR]
    if max(contract.input_size) <= 32:
        common.append(CIFAR if channels == 3 else MNIST)
    own = _statistics(trial, channels)
    for order, (mean, std) in product(["rgb", "bgr"], [(contract.mean, contract.std), *common]):
        yield {"channel_order": order, "mean": mean, "std": std}
    yield {"channel_order": "rgb", "mean": own[0], "std": own[1]}
    if channels == 3:
        yield {"channel_order": "bgr", "mean": CAFFE[0], "std": CAFFE[1]}


def sizes(contract: Contract, trial: ContractTrial) -> Iterator[Change]:
    """Yield the common sizes, and that of the pictures if they all have one."""
    sides = [side for side in COMMON_RESOLUTIONS if side <= 2 * max(min(contract.input_size), 112)]
    yield from ({"input_size": (side, side)} for side in sides)
    if (native := _native_size(trial)) and max(native) <= max(COMMON_RESOLUTIONS):
        yield {"input_size": native}


def smaller_sizes(contract: Contract, trial: ContractTrial) -> Iterator[Change]:
    yield from (
        {"input_size": [each]} for each in COMMON_RESOLUTIONS if each < min(contract.input_size)
    )


def nearby_sizes(contract: Contract, trial: ContractTrial) -> Iterator[Change]:
    """Yield the rarer sizes near the present one, unless that is the architecture's own."""
    side = min(contract.input_size)
    if not trial.is_usual(contract.input_size):
        yield from (
            {"input_size": [each]} for each in RESOLUTIONS if 1 / NEARBY < each / side < NEARBY
        )


def framings(contract: Contract, trial: ContractTrial) -> Iterator[Change]:
    """Yield the whole picture squashed, its centre square, and the usual 87.5% of that."""
    side = max(contract.input_size)
    yield from ({"resize": each} for each in (contract.input_size, [side], [int(side / 0.875)]))


def interpolations(contract: Contract, trial: ContractTrial) -> Iterator[Change]:
    yield from ({"interpolation": each} for each in ("bilinear", "bicubic", "nearest"))


def activations(contract: Contract, trial: ContractTrial) -> Iterator[Change]:
    yield from ({"head_activation": each} for each in get_args(Activation))


def contrasts(contract: Contract, trial: ContractTrial) -> Iterator[Change]:
    """Yield normalisations near the present one. None is better if the present one is right."""
    mean, std = np.array(contract.mean), np.array(contract.std)
    for other in (mean, std * 1.5), (mean, std / 1.5), (mean + std / 2, std), (mean - std / 2, std):
        yield {"mean": other[0].round(6).tolist(), "std": other[1].round(6).tolist()}


def _native_size(trial: ContractTrial) -> tuple[int, int] | None:
    """Return the height and width of the pictures, if those that were looked at share them."""
    found = {trial.picture(index).size[::-1] for index in range(min(16, len(trial.images)))}
    return found.pop() if len(found) == 1 else None


def _statistics(trial: ContractTrial, channels: int) -> Normalisation:
    """Return the mean and standard deviation of the pictures' own pixels."""
    pictures = map(trial.picture, range(min(MEASURED_IMAGES, len(trial.images))))
    samples = [
        each.resize((32, 32), 0).convert("RGB" if channels == 3 else "L") for each in pictures
    ]
    pixels = np.array(samples).reshape(-1, channels) / 255
    mean, std = (tuple(x.round(3).tolist()) for x in (pixels.mean(0), pixels.std(0).clip(0.01)))
    return mean, std
