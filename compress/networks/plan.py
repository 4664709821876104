"""A cut as data: which norms and blocks go, and which channels stay."""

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
RESIZER = "set_input_size"  # With it, timm's transformers resample their position embeddings.


class Plan(BaseModel, frozen=True):
    """Channels are listed by module name, as rising positions in the uncut module."""

    fold: dict[str, str] = {}  # layers, and the norms that they take over
    drop: list[str] = []
    inputs: dict[str, list[int]] = {}
    outputs: dict[str, list[int]] = {}
    sizes: dict[str, int] = {}  # plain attributes, such as a count of heads
    size: tuple[int, int] | None = None  # of the input, for a module that must be told
    head: CustomHead | None = None
    head_activation: Activation | None = None
    channel_order: ChannelOrder | None = None  # that its first layer reads; it is always fed RGB

    @torch.no_grad()
    def applied_to(self, module: nn.Module) -> nn.Module:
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
            module.set_submodule(
                norm, _fold(module.get_submodule(name), module.get_submodule(norm))
            )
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
    """A cheap copy whose tensors may be replaced, but not written to."""
    return deepcopy(module, {id(t): t for t in (*module.parameters(), *module.buffers())})


def is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, Conv) and layer.groups == layer.in_channels == layer.out_channels > 1


def _in_its_channel_order(module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return (args[0].flip(1), *args[1:]) if module.reads_bgr else args


def _out_of_place(parent: nn.Module) -> None:
    """With no layer between, one activation would overwrite what another's gradient needs."""
    for part in parent.children():
        if hasattr(part, "inplace"):
            vars(part)["inplace"] = False


def _fold(layer: nn.Module, norm: nn.Module) -> nn.Module:
    """Move the norm into the layer, and give what is left of it: timm's hold an activation."""
    assert isinstance(layer, Weighted) and isinstance(norm, _BatchNorm)
    assert norm.running_mean is not None and norm.running_var is not None
    statistics = norm.running_mean, norm.running_var, norm.eps
    layer.weight, layer.bias = nn.utils.fuse_conv_bn_weights(
        layer.weight, layer.bias, *statistics, norm.weight, norm.bias
    )
    layer.bias.requires_grad_()
    return nn.Sequential(OrderedDict(norm.named_children())).eval()


def _keep_inputs(layer: nn.Module, kept: Tensor) -> None:
    assert isinstance(layer, Weighted)
    # Each group of filters sees its own share of the inputs.
    groups = getattr(layer, "groups", 1)
    columns = kept.view(groups, -1) % layer.weight.shape[1]
    parts = zip(layer.weight.chunk(groups), columns, strict=True)
    layer.weight = nn.Parameter(torch.cat([filters[:, own] for filters, own in parts]))
    setattr(layer, "in_features" if isinstance(layer, nn.Linear) else "in_channels", len(kept))


def _keep_outputs(layer: nn.Module, kept: Tensor) -> None:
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
