"""Least-squares repair of a pruned network, one layer at a time, in a single forward pass.

Each layer is fed the pruned network's own activations and regressed onto what the original gave
at that point, so it also makes up for the errors of the layers before it. A layer that ends a
residual branch aims at the sum, and so repairs the skip path as well.
"""

from collections.abc import Hashable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from compress.networks.network import Network
from compress.networks.structure import Layer, Weighted
from compress.networks.trace import Invocation, Tap

ROWS = 8192  # output positions sampled for each regression
DEPTHWISE_ROWS = 1536  # A filter has few unknowns, and there are hundreds to solve for.
RIDGE = 0.1


@torch.no_grad()
def record_targets(original: Network, images: Tensor) -> dict[Hashable, Tensor]:
    """What each layer of the original gives, at the sampled positions."""
    ends = {layer.end: layer for layer in original.structure.layers}
    targets: dict[Hashable, Tensor] = {}

    def visit(call: Invocation) -> None:
        if layer := ends.get(call.step):
            outputs = _channels_last(call.result, original.module.get_submodule(layer.name))
            targets[layer.role] = outputs[_positions(outputs)]

    with Tap(visit):
        original.module(images)
    return targets


@torch.no_grad()
def refit(pruned: Network, targets: Mapping[Hashable, Tensor], images: Tensor) -> Network:
    """`targets` are those of the network that the last plan of `pruned` was applied to."""
    pruned = pruned.copy()
    layers = [
        layer for layer in pruned.structure.layers if layer.role in targets and not layer.shared
    ]
    starts, ends = {layer.step for layer in layers}, {layer.end: layer for layer in layers}
    pending: dict[int, Invocation] = {}
    kept = pruned.plans[-1].outputs

    def visit(call: Invocation) -> None:
        if call.step in starts:
            pending[call.step] = call
        if layer := ends.get(call.step):
            target = targets[layer.role][:, kept.get(layer.name, slice(None))]
            _repair(pruned.module, layer, pending.pop(layer.step), call.result, target)

    with Tap(visit):
        pruned.module(images)
    return pruned


def _repair(
    module: nn.Module, layer: Layer, call: Invocation, result: Tensor, target: Tensor
) -> None:
    """Move the layer's weights towards `target`, and `result` in place along with them."""
    part = module.get_submodule(layer.name)
    norm = module.get_submodule(layer.norm) if layer.norm else None
    assert isinstance(part, Weighted)
    if norm is not None and not (
        isinstance(norm, _BatchNorm) and norm.affine and norm.track_running_stats
    ):
        return
    outputs = _channels_last(result, part)
    most = DEPTHWISE_ROWS if layer.depthwise else ROWS
    positions = tuple(axis[:most] for axis in _positions(outputs))
    error = target[:most] - outputs[positions]
    if error.abs().max() <= 1e-5 * target.abs().max():
        return  # Nothing before this layer was cut.

    groups, rows = getattr(part, "groups", 1), len(error)
    weight, bias = _ridge(
        _patches(part, call, positions).reshape(rows, groups, -1).transpose(0, 1).contiguous(),
        error.reshape(rows, groups, -1).transpose(0, 1).contiguous(),
        intercept=norm is not None or part.bias is not None,
    )
    weight, bias = weight.reshape(part.weight.shape), bias.flatten()
    result += call.function(call.args[0], weight, bias, *call.args[3:])
    if norm is not None:
        _add_after_norm(part, norm, weight, bias)
        return
    part.weight += weight
    if part.bias is not None:
        part.bias += bias


def _ridge(x: Tensor, y: Tensor, intercept: bool) -> tuple[Tensor, Tensor]:
    """Weights and biases for each group: x is groups x rows x inputs, y groups x rows x outputs."""
    rows, inputs = x.shape[1:]
    x_mean, y_mean = (t.mean(1, keepdim=True) * intercept for t in (x, y))
    x = x - x_mean
    gram = x.mT @ x
    variance = gram.diagonal(dim1=1, dim2=2)
    # The fewer rows there are to each unknown, the more the weights are held where they were.
    variance += RIDGE * (0.01 + inputs / rows) * variance.mean(1, keepdim=True) + 1e-6 * rows
    weight = torch.linalg.solve(gram, x.mT @ (y - y_mean))
    return weight.mT, y_mean - x_mean @ weight


def _add_after_norm(part: Weighted, norm: _BatchNorm, weight: Tensor, bias: Tensor) -> None:
    """Add a linear map to the norm's output, without dividing by its scale, which may be zero."""
    assert norm.running_mean is not None and norm.running_var is not None
    per_filter = (-1, *[1] * (weight.ndim - 1))
    own_bias = part.bias if part.bias is not None else torch.zeros_like(bias)
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    folded = part.weight * scale.view(per_filter) + weight
    norm.bias.add_(scale * (own_bias - norm.running_mean) + bias)
    # Filters keep their length, so that a learning rate means what it meant before.
    gain = (folded.flatten(1).norm(dim=1) + 1e-12) / (part.weight.flatten(1).norm(dim=1) + 1e-12)
    part.weight.copy_(folded / gain.view(per_filter))
    norm.running_mean.copy_(own_bias)
    norm.weight.copy_(gain * (norm.running_var + norm.eps).sqrt())


def _channels_last(result: Tensor, layer: nn.Module) -> Tensor:
    return result if isinstance(layer, nn.Linear) else result.movedim(1, -1)


def _positions(outputs: Tensor) -> tuple[Tensor, ...]:
    """A sample that depends on the shape alone, so it is the same before and after pruning."""
    grid = outputs.shape[:-1]
    random = torch.Generator().manual_seed(0)
    return torch.unravel_index(torch.randperm(grid.numel(), generator=random)[:ROWS], grid)


def _patches(layer: Weighted, call: Invocation, positions: tuple[Tensor, ...]) -> Tensor:
    """The inputs that the layer's weights meet at each position."""
    x = call.args[0]
    if isinstance(layer, nn.Linear):
        return x[positions]
    # The call's own padding, since some layers pad their input beforehand.
    padding = call.args[4]
    spans = [d * (k - 1) + 1 for d, k in zip(layer.dilation, layer.kernel_size, strict=True)]
    if padding == "same":
        margins = [((span - 1) // 2, span // 2) for span in spans]
    else:
        margins = [(p, p) for p in ([0] if padding == "valid" else padding)]
    x = F.pad(x, [side for margin in reversed(margins) for side in margin]).movedim(1, -1)
    for axis, (span, stride, dilation) in enumerate(
        zip(spans, layer.stride, layer.dilation, strict=True)
    ):
        x = x.unfold(axis + 1, span, stride)[..., ::dilation]
    return x[positions]
