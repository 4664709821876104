"""Structural changes to a module, such as folding and pruning, described as storable data."""

from collections import OrderedDict
from copy import deepcopy
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from compress.config.model import Activation, ChannelOrder
from compress.networks.custom_head import CustomHead, HeadActivation
from compress.networks.structure import Conv, Weighted

Channelwise = _BatchNorm | nn.PReLU
RESIZER = "set_input_size"  # This method of timm's transformers resamples position embeddings.


class Plan(BaseModel, frozen=True):
    """A set of structural changes that can be saved, and applied again to rebuild a module.

    `drop` names the modules to replace by an identity. `inputs` and `outputs` map a module's name
    to the channels that it keeps, as ascending indices into the unpruned module.
    """

    fold: dict[str, str] = {}  # from a layer to the BatchNorm that is folded into it
    drop: list[str] = []
    inputs: dict[str, list[int]] = {}
    outputs: dict[str, list[int]] = {}
    sizes: dict[str, int] = {}  # plain attributes, such as a count of heads
    size: tuple[int, int] | None = None  # of the input, for a module that must be told
    head: CustomHead | None = None
    head_activation: Activation | None = None
    channel_order: ChannelOrder | None = None  # of the first layer; the input is always RGB

    @torch.no_grad()
    def applied_to(self, module: nn.Module) -> nn.Module:
        """Return a changed copy of the module, which shares its unchanged tensors."""
        module = sharing_tensors(module)
        if self.head:
            module.set_submodule(self.head.replaces, self.head.build())
        for part in module.modules():
            if self.head_activation and isinstance(part, HeadActivation):
                part.kind = self.head_activation
        if self.channel_order:
            if not hasattr(module, "reads_bgr"):
                module.register_forward_pre_hook(_in_its_channel_order)
            vars(module)["reads_bgr"] = self.channel_order == "bgr"
        if self.size:
            getattr(module, RESIZER)(img_size=self.size)
        for path, value in self.sizes.items():
            owner, _, attribute = path.rpartition(".")
            setattr(module.get_submodule(owner), attribute, value)
        for name, norm in self.fold.items():
            remainder = _fold(module.get_submodule(name), module.get_submodule(norm))
            module.set_submodule(norm, remainder)
        for block in sorted(self.drop, reverse=True):  # inner before outer
            if isinstance(module.get_submodule(block), Weighted):
                _out_of_place(module.get_submodule(block.rpartition(".")[0]))
            module.set_submodule(block, nn.Identity())
        for name, kept in self.inputs.items():
            _keep_inputs(module.get_submodule(name), torch.tensor(kept))
        for name, kept in self.outputs.items():
            _keep_outputs(module.get_submodule(name), torch.tensor(kept))
        return module


def sharing_tensors(module: nn.Module) -> nn.Module:
    """Return a copy that shares the module's tensors. Replace them, but never write to them."""
    return deepcopy(module, {id(t): t for t in (*module.parameters(), *module.buffers())})


def is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, Conv) and layer.groups == layer.in_channels == layer.out_channels > 1


def _in_its_channel_order(module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Reverse the input's channels if the module reads BGR. This is a forward pre-hook."""
    return (args[0].flip(1), *args[1:]) if module.reads_bgr else args


def _out_of_place(parent: nn.Module) -> None:
    """Switch off in-place operation in the children of a module that is losing a layer.

    Two activations may become adjacent, and the second would overwrite what the first needs for its
    gradient.
    """
    for part in parent.children():
        if hasattr(part, "inplace"):
            vars(part)["inplace"] = False


def _fold(layer: nn.Module, norm: nn.Module) -> nn.Module:
    """Fold the BatchNorm into the layer, and return the module to put in the norm's place.

    The replacement holds the norm's children, because timm's norms include an activation.
    """
    assert isinstance(layer, Weighted) and isinstance(norm, _BatchNorm)
    assert norm.running_mean is not None and norm.running_var is not None
    statistics = norm.running_mean, norm.running_var, norm.eps
    layer.weight, layer.bias = nn.utils.fuse_conv_bn_weights(
        layer.weight, layer.bias, *statistics, norm.weight, norm.bias
    )
    layer.bias.requires_grad_()
    return nn.Sequential(OrderedDict(norm.named_children())).eval()


def _keep_inputs(layer: nn.Module, kept: Tensor) -> None:
    """Prune the layer to the input channels in `kept`. Each filter group reads its own share."""
    assert isinstance(layer, Weighted)
    groups = getattr(layer, "groups", 1)
    columns = kept.view(groups, -1) % layer.weight.shape[1]
    parts = zip(layer.weight.chunk(groups), columns, strict=True)
    layer.weight = nn.Parameter(torch.cat([filters[:, own] for filters, own in parts]))
    setattr(layer, "in_features" if isinstance(layer, nn.Linear) else "in_channels", len(kept))


def _keep_outputs(layer: nn.Module, kept: Tensor) -> None:
    """Prune a layer, norm or PReLU to the output channels in `kept`."""
    sizes = ["out_features", "out_channels", "num_features", "num_parameters"]
    if is_depthwise(layer):
        sizes += ["in_channels", "groups"]
    for name, parameter in list(layer.named_parameters(recurse=False)):
        setattr(layer, name, nn.Parameter(parameter[kept]))
    for name, buffer in list(layer.named_buffers(recurse=False)):
        if buffer.ndim:
            setattr(layer, name, buffer[kept])
    for size in sizes:
        if hasattr(layer, size):
            setattr(layer, size, len(kept))
