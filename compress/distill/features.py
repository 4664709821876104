"""Pairing the layers of two unmodified networks, and reading their outputs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from compress.config.stages import Distill
from compress.distill.losses import FEATURES, Outputs, needs_of
from compress.errors import InputError, did_you_mean
from compress.networks.network import Network
from compress.networks.trace import hooked


def feature_layers(
    network: Network, role: Literal["teacher", "student"], options: Distill
) -> list[str]:
    """Return this network's layers to distill: those named, or else the ends of its last stages.

    The list is empty if the loss needs no features. Raise InputError for an unknown layer.
    """
    if not needs_of(options.loss) & FEATURES:
        return []
    structure = network.structure
    stages = [
        "members.0." * bool(network.members) + each
        for each in network.first_member.structure.stages
    ]
    named = options.layers.keys() if role == "teacher" else options.layers.values()
    if not (names := list(named) or stages[-options.stages :]):
        raise InputError(f"Found no feature maps in the {role}. Name them in distill.layers.")
    for name in names:
        if name not in structure.modules:
            raise InputError(
                f"distill.layers: the {role} has no layer {name!r} that runs once."
                f"{did_you_mean(name, structure.modules)} "
                f"Its stages end at {', '.join(stages)}."
            )
    return names


def forward(
    module: nn.Module,
    images: Tensor,
    layers: Sequence[str],
    call: Callable[[Tensor], Tensor] | None = None,
) -> Outputs:
    """Run the module, and return its logits and the outputs of `layers`, all in float32.

    If `call` is given, it runs in place of the module's own forward pass.
    """
    features: dict[str, Tensor] = {}

    def keep(name: str, layer: nn.Module, args: Any, output: Tensor) -> None:
        # A copy, since an in-place ReLU may come next.
        features[name] = _as_map(output.to(torch.float32, copy=True))

    with hooked(module, layers, keep):
        return Outputs((call or module)(images).float(), [features[name] for name in layers])


def _as_map(features: Tensor) -> Tensor:
    """Reshape vectors or tokens to batch x channels x height x width."""
    if features.ndim == 2:
        return features[:, :, None, None]
    if features.ndim == 3:  # A transformer's tokens, with any class tokens first.
        width = math.isqrt(features.shape[1])
        return features[:, -width * width :].mT.unflatten(2, (width, width))
    return features
