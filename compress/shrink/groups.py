"""Finding a network's channel groups, from Torch-Pruning's dependency graph and its attention.

The graph only proposes groups. We prune the tensors ourselves, and trust a group only after a trial
pruning has shown that it is correct.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import torch
import torch_pruning as tp
from torch import Tensor, nn

from compress.networks.network import Network
from compress.networks.plan import Channelwise, is_depthwise, sharing_tensors
from compress.networks.structure import Weighted
from compress.networks.trace import hooked
from compress.shrink.attention import head_groups
from compress.shrink.group import Axis, Group, plan_for
from compress.shrink.grouped_convs import by_whole_groups

UNTRACED = "Torch-Pruning cannot trace what follows it"


def find_groups(network: Network, apart: Collection[str] = ()) -> list[Group]:
    """Return the network's channel groups in layer order, with `fixed` set on the unprunable.

    The groups that are named in `apart` are never joined to others.
    """
    order = {layer.name: layer.step for layer in network.structure.layers}
    heads = list(head_groups(network))
    taken = {name for group in heads for name in group.outputs}
    groups = heads + [each for each in _propose(network, order) if taken.isdisjoint(each.outputs)]
    for group in groups:
        if group.width < 2:
            group.fixed = "it has no channel to spare"
        elif network.protects(*group.inputs, *group.outputs):
            group.fixed = "it is protected"
    unchecked = [group for group in groups if not group.fixed]
    if _pruning_fault(network, unchecked):  # Most networks pass as a whole, in one trial.
        for group in unchecked:
            group.fixed = _pruning_fault(network, [group])
    joined = by_whole_groups(network, groups, apart)
    if len(joined) < len(groups) and not _pruning_fault(
        network, [g for g in joined if not g.fixed]
    ):
        groups = joined
    return sorted(groups, key=lambda group: order.get(group.name.removesuffix(".groups"), 0))


def _propose(network: Network, order: dict[str, int]) -> list[Group]:
    """Return the groups that Torch-Pruning finds, and a fixed group for each layer it misses."""
    module = network.copy().module.requires_grad_()  # Torch-Pruning silently skips frozen layers.
    names = {part: name for name, part in module.named_modules()}

    def within(part: nn.Module, args: tuple[Any, ...]) -> list[Group]:
        """Return the groups within a module. If its tracing fails, trace each child instead."""
        with suppress(Exception), torch.enable_grad():
            graph = tp.DependencyGraph().build_dependency(part, args, verbose=False)
            return [_to_group(graph, members, names, order) for members in graph.get_all_groups()]
        calls: dict[nn.Module, tuple[Any, ...]] = {}
        children = _callable_children(part)
        recording = hooked(part, children, lambda _, child, args: calls.update({child: args}), True)
        with suppress(Exception), recording, torch.no_grad():  # The call may lack its keywords.
            part(*args)
        return [group for call in calls.items() for group in within(*call) if group.inputs]

    groups = within(module, (network.example(),))
    traced = {name for group in groups for name in group.outputs}
    return groups + [
        Group(name, len(module.get_parameter(f"{name}.weight")), fixed=UNTRACED)
        for name in order
        if name not in traced
    ]


def _callable_children(module: nn.Module) -> Iterator[str]:
    """Yield the names of the children that have submodules, looking inside lists and dicts."""
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from (f"{name}.{inner}" for inner in _callable_children(child))
        elif list(child.children()):
            yield name


def _to_group(
    graph: Any, members: Any, names: dict[nn.Module, str], order: dict[str, int]
) -> Group:
    """Convert one of Torch-Pruning's groups to a Group, which is fixed if it is unsafe to prune."""
    group = Group(names[members[0].dep.target.module], len(members[0].idxs))
    for member in members.items:
        part = member.dep.target.module
        if isinstance(part, nn.Parameter):
            group.fixed = "it meets a parameter that belongs to no standard layer"
        elif part not in names or (isinstance(part, nn.PReLU) and part.num_parameters == 1):
            continue
        elif not isinstance(part, Weighted | Channelwise):
            group.fixed = f"{names[part]} is a {type(part).__name__}, which mixes its channels"
        else:
            mixes = isinstance(part, Weighted) and not is_depthwise(part)
            if mixes and not graph.is_out_channel_pruning_fn(member.dep.handler):
                axes, size = group.inputs, graph.get_in_channels(part)
            else:
                axes, size = group.outputs, graph.get_out_channels(part)
            positions, channels = torch.tensor(member.idxs), torch.tensor(member.root_idxs)
            axes[names[part]] = Axis(size, positions, channels)
            if mixes:
                group.parts = math.lcm(group.parts, getattr(part, "groups", 1))
    group.name = min(group.outputs, key=lambda name: order.get(name, math.inf), default=group.name)
    if group.width // group.parts < 2 or group.width % group.parts:
        group.fixed = group.fixed or "a grouped conv leaves no channel to spare"
    if not group.inputs or list(order)[-1] in group.outputs:
        group.fixed = "it gives the logits"
    return group


@torch.no_grad()
def _pruning_fault(network: Network, groups: list[Group]) -> str | None:
    """Return why these groups cannot be pruned safely, or None if they can.

    Some channels are masked in one copy of the network and removed in another. The two outputs must
    be equal.
    """

    def survivors(group: Group) -> Tensor:
        # The choice is uneven, because a chunk or a shuffle could pass an even one by luck.
        each, channels = group.width // group.parts, torch.arange(group.width)
        return channels[~torch.isin(channels % each, torch.arange(0, max(1, each // 2), 2))]

    sizes = {name: axis.size for group in groups for name, axis in group.inputs.items()}
    try:
        plan = plan_for(groups, {group.name: survivors(group) for group in groups})
        masked = sharing_tensors(network.module)
        for name, kept in plan.inputs.items():
            _mask_inputs(masked.get_submodule(name), kept, sizes[name])
        expected = masked(network.example())
        error = (plan.applied_to(network.module)(network.example()) - expected).abs().max()
    except Exception:  # The user's code can raise anything.
        return "the network no longer runs when it is pruned"
    return None if error <= 1e-4 * expected.abs().max() else "pruning it changes the output"


def _mask_inputs(layer: nn.Module, kept: list[int], size: int) -> None:
    """Zero the layer's weights for all of its `size` input channels except those in `kept`."""
    assert isinstance(layer, Weighted)
    groups = getattr(layer, "groups", 1)
    mask = torch.zeros(size).index_fill(0, torch.tensor(kept), 1).view(groups, -1)
    mask = mask.repeat_interleave(len(layer.weight) // groups, dim=0)
    mask = mask.view(*mask.shape, *[1] * (layer.weight.ndim - 2))
    layer.weight = nn.Parameter(layer.weight * mask)
