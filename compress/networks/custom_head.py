"""Rebuilding a custom head, which a user put on a stock network, from a checkpoint's tensors."""

import posixpath
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional as F

from compress.config.model import Activation

ACTIVATION = "ReLU"  # This layer type stands for any activation.


class HeadActivation(nn.Module):
    """An activation whose kind can be set after loading, since a checkpoint does not record it."""

    kind: Activation = "relu"

    def forward(self, x: Tensor) -> Tensor:
        return x if self.kind == "none" else getattr(F, self.kind)(x)

    def extra_repr(self) -> str:
        return self.kind


class CustomHead(BaseModel, frozen=True):
    """A description of an `nn.Sequential` head that replaces one module of a network."""

    replaces: str
    layers: dict[str, tuple[str, dict[str, Any]]]  # by name: the type in torch.nn, its arguments

    def build(self) -> nn.Module:
        layers = {name: LAYERS[kind](**kwargs) for name, (kind, kwargs) in self.layers.items()}
        return nn.Sequential(OrderedDict(layers)).eval()

    def advice(self, architecture: str) -> str:
        """Return a message with a factory for the user to check against their training code."""
        library, _, name = architecture.partition(":")
        calls = {"timm": "timm.create_model", "torchvision": "torchvision.models.get_model"}
        layers = [
            f"        ({key!r}, nn.{kind}({', '.join(f'{k}={v}' for k, v in arguments.items())})),"
            for key, (kind, arguments) in self.layers.items()
        ]
        lines = [
            "Its head was rebuilt from its tensors, which hold no activations. Correct this "
            "factory to match your training code, save it as net.py, and pass "
            "--teacher net.py:make:\n",
            "from collections import OrderedDict",
            *[f"import {library}"] * (library in calls),
            "from torch import nn\n",
            "def make():",
            f"    model = {calls[library]}({name!r})" if library in calls else "    model = ...",
            f"    model.set_submodule({self.replaces!r}, nn.Sequential(OrderedDict([",
            *layers,
            "    ])))",
            "    return model",
        ]
        return "\n".join(lines)


LAYERS: dict[str, Any] = {ACTIVATION: HeadActivation}
LAYERS |= {kind.__name__: kind for kind in (nn.Flatten, nn.Linear, nn.BatchNorm1d, nn.LayerNorm)}


def find_custom_head(
    state: Mapping[str, Tensor], module: nn.Module, last_layer: str
) -> CustomHead | None:
    """Return the head that `state` has in place of the module's, if nothing else differs.

    A gap in the numbering of the head's layers is a layer with no tensors. The first gap after a
    Linear is assumed to be its activation.
    """
    ours, theirs = (
        {(key, tensor.shape) for key, tensor in each.items() if tensor.ndim}
        for each in (module.state_dict(), state)
    )
    # An auxiliary head may have been replaced or dropped too, and inference does not use it.
    differing = [key for key, _ in ours ^ theirs if not key.lower().startswith("aux")]
    owners = [key.rpartition(".")[0].replace(".", "/") for key in differing]
    replaced = posixpath.commonpath(owners or [""]).replace("/", ".")
    if not (replaced and f"{last_layer}.".startswith(f"{replaced}.")):
        return None

    tensors: dict[str, dict[str, Tensor]] = {}
    for key, tensor in state.items():
        if key.startswith(f"{replaced}."):
            name, _, role = key.removeprefix(f"{replaced}.").rpartition(".")
            tensors.setdefault(name, {})[role] = tensor
    numbered = all(name.isdecimal() for name in tensors)
    names = sorted(tensors, key=int) if numbered else list(tensors)
    kinds = [_layer(tensors[name]) for name in names]
    if not names or not all(kinds) or any(not name or "." in name for name in names):
        return None

    layers: dict[str, Any] = {"flatten": ("Flatten", {})}
    lacks_activation = False
    for at, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        assert kind
        has_gap = int(name) > int(names[at - 1]) + 1 if numbered else kind[0] == "Linear"
        if lacks_activation and has_gap:
            layers[f"before_{name}"], lacks_activation = (ACTIVATION, {}), False
        layers[name] = kind
        lacks_activation |= kind[0] == "Linear"
    return CustomHead(replaces=replaced, layers=layers)


def _layer(tensors: Mapping[str, Tensor]) -> tuple[str, dict[str, Any]] | None:
    """Infer a layer's type and arguments from its tensors. Return None for an unknown type."""
    match tuple(tensors["weight"].shape) if "weight" in tensors else ():
        case outputs, inputs:
            sizes = {"in_features": inputs, "out_features": outputs}
            return "Linear", sizes | {"bias": "bias" in tensors}
        case (width,) if "running_mean" in tensors:
            return "BatchNorm1d", {"num_features": width}
        case (width,) if "bias" in tensors:
            return "LayerNorm", {"normalized_shape": width}
    return None
