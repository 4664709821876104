"""Channels that must be removed together, and the plan that removes some."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from compress.networks.plan import Plan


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
    sizes: dict[str, int] = field(default_factory=dict)  # attributes, and their value a channel
    unit: int = 1  # the channels in each of its own, if those are heads or groups of filters
    fixed: str | None = None  # why it is left whole


def plan_for(groups: Iterable[Group], kept: Mapping[str, Tensor]) -> Plan:
    """The plan that keeps these channels of each named group."""
    sides: dict[str, dict[str, Tensor]] = defaultdict(dict)
    sizes: dict[str, int] = {}
    for group in groups:
        if group.name in kept and len(kept[group.name]) < group.width:
            sizes |= {name: each * len(kept[group.name]) for name, each in group.sizes.items()}
            for side, axes in (("inputs", group.inputs), ("outputs", group.outputs)):
                for name, axis in axes.items():
                    stays = sides[side].setdefault(name, torch.ones(axis.size, dtype=torch.bool))
                    stays[axis.positions[~torch.isin(axis.channels, kept[group.name])]] = False
    channels = {
        side: {name: stays.nonzero()[:, 0].tolist() for name, stays in masks.items()}
        for side, masks in sides.items()
    }
    return Plan.model_validate({**channels, "sizes": sizes})
