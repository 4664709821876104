"""Pairing the layers of two unmodified networks, and reading their outputs."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from compress.errors import InputError, did_you_mean
from compress.networks.network import Network
from compress.recipe import Distill


class Outputs(NamedTuple):
    logits: Tensor
    features: list[Tensor]  # each batch x channels x height x width


class Pairs(NamedTuple):
    teacher: list[str]
    student: list[str]


def pair_layers(teacher: Network, student: Network, options: Distill) -> Pairs:
    """The layers that the feature terms compare: those named, or else the ends of stages."""
    if not (options.loss.sp or options.loss.feature_maps or options.loss.pooled_features):
        return Pairs([], [])
    if not options.layers:
        ends = teacher.structure.stages, student.structure.stages
        if not (count := min(options.stages, *map(len, ends))):
            raise InputError("Found no feature maps to compare. Name them in distill.layers.")
        return Pairs(ends[0][-count:], ends[1][-count:])
    pairs = Pairs(list(options.layers), list(options.layers.values()))
    for role, network, names in zip(Pairs._fields, (teacher, student), pairs, strict=True):
        for name in names:
            if name not in network.structure.modules:
                raise InputError(
                    f"distill.layers: the {role} has no layer {name!r} that runs once."
                    f"{did_you_mean(name, network.structure.modules)} "
                    f"Its stages end at {', '.join(network.structure.stages)}."
                )
    return pairs


def forward(module: nn.Module, images: Tensor, layers: Sequence[str]) -> Outputs:
    features: dict[str, Tensor] = {}

    def keep(name: str, layer: nn.Module, args: Any, output: Tensor) -> None:
        features[name] = _as_map(output.clone())  # An in-place ReLU may come next.

    with ExitStack() as hooks:
        for name in layers:
            hooks.enter_context(
                module.get_submodule(name).register_forward_hook(partial(keep, name))
            )
        return Outputs(module(images), [features[name] for name in layers])


def _as_map(features: Tensor) -> Tensor:
    if features.ndim == 2:
        return features[:, :, None, None]
    if features.ndim == 3:  # A transformer's tokens, with any class tokens first.
        side = math.isqrt(features.shape[1])
        return features[:, -side * side :].mT.unflatten(2, (side, side))
    return features
