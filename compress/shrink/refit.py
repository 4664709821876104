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
    """Return each layer's output in the unpruned network, at a sample of positions."""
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
    """Return a copy of `pruned` with each layer regressed onto its target.

    `targets` must come from `record_targets`, on the same images and on the network that the last
    plan of `pruned` was applied to.
    """
    pruned = pruned.copy()
    layers = [each for each in pruned.structure.layers if each.role in targets and not each.shared]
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
    """Update the layer's weights so that its output approaches `target`.

    `result` is updated in place to match, so the layers after this one see the repaired output.
    """
    part = module.get_submodule(layer.name)
    norm = module.get_submodule(layer.norm) if layer.norm else None
    assert isinstance(part, Weighted)
    is_adjustable = isinstance(norm, _BatchNorm) and norm.affine and norm.track_running_stats
    if norm is not None and not is_adjustable:
        return
    outputs = _channels_last(result, part)
    max_rows = DEPTHWISE_ROWS if layer.depthwise else ROWS
    positions = tuple(axis[:max_rows] for axis in _positions(outputs))
    error = target[:max_rows] - outputs[positions]
    if error.abs().max() <= 1e-5 * target.abs().max():
        return  # Nothing before this layer was pruned.

    groups, rows = getattr(part, "groups", 1), len(error)
    patches = _patches(part, call, positions)
    x, y = (t.reshape(rows, groups, -1).transpose(0, 1).contiguous() for t in (patches, error))
    weight, bias = _ridge(x, y, intercept=norm is not None or part.bias is not None)
    weight, bias = weight.reshape(part.weight.shape), bias.flatten()
    result += call.function(call.args[0], weight, bias, *call.args[3:])
    if isinstance(norm, _BatchNorm):
        _add_after_norm(part, norm, weight, bias)
        return
    part.weight += weight
    if part.bias is not None:
        part.bias += bias


def _ridge(x: Tensor, y: Tensor, intercept: bool) -> tuple[Tensor, Tensor]:
    """Return the weights and biases of a ridge regression of `y` on `x`, for each filter group.

    `x` is groups x rows x inputs, and `y` is groups x rows x outputs. The penalty is stronger when
    there are fewer rows for each unknown.
    """
    rows, inputs = x.shape[1:]
    x_mean, y_mean = (t.mean(1, keepdim=True) * intercept for t in (x, y))
    x = x - x_mean
    gram = x.mT @ x
    variance = gram.diagonal(dim1=1, dim2=2)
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
    # Each filter keeps its L2 norm, so that the effective learning rate does not change.
    gain = (folded.flatten(1).norm(dim=1) + 1e-12) / (part.weight.flatten(1).norm(dim=1) + 1e-12)
    part.weight.copy_(folded / gain.view(per_filter))
    norm.running_mean.copy_(own_bias)
    norm.weight.copy_(gain * (norm.running_var + norm.eps).sqrt())


def _channels_last(result: Tensor, layer: nn.Module) -> Tensor:
    return result if isinstance(layer, nn.Linear) else result.movedim(1, -1)


def _positions(outputs: Tensor) -> tuple[Tensor, ...]:
    """Return a sample of output positions that is the same before and after pruning channels."""
    grid = outputs.shape[:-1]
    random = torch.Generator().manual_seed(0)
    return torch.unravel_index(torch.randperm(grid.numel(), generator=random)[:ROWS], grid)


def _patches(layer: Weighted, call: Invocation, positions: tuple[Tensor, ...]) -> Tensor:
    """Return the input patch that the layer's filters read at each output position."""
    x = call.args[0]
    if isinstance(layer, nn.Linear):
        return x[positions]
    # The padding is read from the call, since some layers pad their input beforehand.
    padding = call.args[4]
    spans = [d * (k - 1) + 1 for d, k in zip(layer.dilation, layer.kernel_size, strict=True)]
    if padding == "same":
        margins = [((span - 1) // 2, span // 2) for span in spans]
    else:
        margins = [(p, p) for p in ([0] if padding == "valid" else padding)]
    x = F.pad(x, [pad for margin in reversed(margins) for pad in margin]).movedim(1, -1)
    windows = zip(spans, layer.stride, layer.dilation, strict=True)
    for axis, (span, stride, dilation) in enumerate(windows):
        x = x.unfold(axis + 1, span, stride)[..., ::dilation]
    return x[positions]
