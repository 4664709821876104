"""Channels that must be removed together, from Torch-Pruning's dependency graph.

The graph only proposes groups. We cut the tensors ourselves, and trust a group once a trial cut
has shown that it is right.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch_pruning as tp
from torch import Tensor, nn

from compress.networks.network import Network
from compress.networks.structure import Weighted
from compress.shrink.plan import Channelwise, Plan, is_depthwise, sharing_tensors


@dataclass(frozen=True)
class Axis:
    """Where a group's channels lie along one module's inputs or outputs."""

    size: int
    positions: Tensor
    channels: Tensor  # the group's channel at each of those positions


@dataclass
class Group:
    name: str  # its first layer
    width: int
    parts: int = 1  # a grouped conv needs each of this many runs of channels cut alike
    inputs: dict[str, Axis] = field(default_factory=dict)
    outputs: dict[str, Axis] = field(default_factory=dict)
    fixed: str | None = None  # why it is left whole


def find_groups(network: Network) -> list[Group]:
    network = network.copy()
    network.module.requires_grad_()  # Torch-Pruning silently skips frozen layers.
    order = {layer.name: layer.step for layer in network.structure.layers}
    names = {part: name for name, part in network.module.named_modules()}
    try:
        with torch.enable_grad():
            graph = tp.DependencyGraph().build_dependency(
                network.module, (network.example(),), verbose=False
            )
            proposed = list(graph.get_all_groups())
    except Exception as error:  # Its tracer fails in many ways on operators that it does not know.
        reason = f"Torch-Pruning cannot trace this network ({type(error).__name__})"
        return [
            Group(name, len(network.module.get_parameter(f"{name}.weight")), fixed=reason)
            for name in order
        ]
    groups = [_read(graph, members, names, order) for members in proposed]
    doubtful = [group for group in groups if not group.fixed]
    if _trial(network, doubtful):  # Most networks pass as a whole, in one trial.
        for group in doubtful:
            group.fixed = _trial(network, [group])
    return sorted(groups, key=lambda group: order.get(group.name, 0))


def plan_for(groups: Iterable[Group], kept: Mapping[str, Tensor]) -> Plan:
    """The plan that keeps these channels of each named group."""
    sides: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for group in groups:
        if group.name in kept and len(kept[group.name]) < group.width:
            for side, axes in (("inputs", group.inputs), ("outputs", group.outputs)):
                for name, axis in axes.items():
                    stays = sides[side].setdefault(name, torch.ones(axis.size, dtype=torch.bool))
                    stays[axis.positions[~torch.isin(axis.channels, kept[group.name])]] = False
    return Plan.model_validate(
        {
            side: {name: stays.nonzero()[:, 0].tolist() for name, stays in masks.items()}
            for side, masks in sides.items()
        }
    )


def _read(graph: Any, members: Any, names: dict[nn.Module, str], order: dict[str, int]) -> Group:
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
                side, size = group.inputs, graph.get_in_channels(part)
            else:
                side, size = group.outputs, graph.get_out_channels(part)
            side[names[part]] = Axis(
                size, torch.tensor(member.idxs), torch.tensor(member.root_idxs)
            )
            if mixes:
                group.parts = math.lcm(group.parts, getattr(part, "groups", 1))
    group.name = min(group.outputs, key=lambda name: order.get(name, math.inf), default=group.name)
    if group.width // group.parts < 2 or group.width % group.parts:
        group.fixed = group.fixed or "a grouped conv leaves no channel to spare"
    if not group.inputs or list(order)[-1] in group.outputs:
        group.fixed = "it gives the logits"
    return group


@torch.no_grad()
def _trial(network: Network, groups: list[Group]) -> str | None:
    """Silence some channels, then remove them: the output must not move."""

    def survivors(group: Group) -> Tensor:
        # Lopsided on purpose: a chunk or a shuffle would survive an even cut by luck.
        each, channels = group.width // group.parts, torch.arange(group.width)
        return channels[~torch.isin(channels % each, torch.arange(0, max(1, each // 2), 2))]

    sizes = {name: axis.size for group in groups for name, axis in group.inputs.items()}
    try:
        plan = plan_for(groups, {group.name: survivors(group) for group in groups})
        silenced = sharing_tensors(network.module)
        for name, kept in plan.inputs.items():
            _silence(silenced.get_submodule(name), kept, sizes[name])
        expected = silenced(network.example())
        error = (plan.applied_to(network.module)(network.example()) - expected).abs().max()
    except Exception:  # The user's code can raise anything.
        return "the network no longer runs when it is cut"
    return None if error <= 1e-4 * expected.abs().max() else "cutting it changes the output"


def _silence(layer: nn.Module, kept: list[int], size: int) -> None:
    assert isinstance(layer, Weighted)
    groups = getattr(layer, "groups", 1)
    mask = torch.zeros(size).index_fill(0, torch.tensor(kept), 1).view(groups, -1)
    mask = mask.repeat_interleave(len(layer.weight) // groups, dim=0)
    layer.weight = nn.Parameter(
        layer.weight * mask.view(*mask.shape, *[1] * (layer.weight.ndim - 2))
    )
