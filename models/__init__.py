"""Architectures for small images, named `builtin:NAME`. Installs as `compress.models`."""

from collections.abc import Callable
from functools import partial

from torch import nn

from .resnet import CifarResNet
from .wide_resnet import WideResNet

# Each factory takes the number of input channels.
ARCHITECTURES: dict[str, Callable[[int], nn.Module]] = {
    **{f"resnet{depth}": partial(CifarResNet, depth) for depth in (20, 32, 44, 56, 110)},
    **{
        f"wrn{depth}_{widen}": partial(WideResNet, depth, widen)
        for depth, widen in ((16, 1), (16, 2), (16, 4), (28, 2), (28, 10), (40, 1), (40, 2))
    },
}
