"""Groups of channels that must be pruned together, and the plan that prunes them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from compress.networks.plan import Plan


@dataclass(frozen=True)
class Axis:
    """The positions of a group's channels along one module's input or output axis."""

    size: int
    positions: Tensor
    channels: Tensor  # the group's channel at each of those positions


@dataclass
class Group:
    """A set of channels that several layers share, and that must be pruned in all of them alike.

    `inputs` holds the modules that read the channels, and `outputs` those that write or rescale
    them.
    """

    name: str  # its first layer
    width: int
    parts: int = 1  # the equal slices, one per filter group, that must lose equally many channels
    inputs: dict[str, Axis] = field(default_factory=dict)
    outputs: dict[str, Axis] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # module attributes, per channel kept
    unit: int = 1  # the real channels in each of the group's, if those are heads or filter groups
    fixed: str | None = None  # the reason why the group cannot be pruned, if there is one


def plan_for(groups: Iterable[Group], kept: Mapping[str, Tensor]) -> Plan:
    """Return the plan that keeps only the `kept` channels of each group that it names."""
    masks: dict[str, dict[str, Tensor]] = defaultdict(dict)
    sizes: dict[str, int] = {}
    for group in groups:
        if group.name in kept and len(kept[group.name]) < group.width:
            sizes |= {name: each * len(kept[group.name]) for name, each in group.sizes.items()}
            for key, axes in (("inputs", group.inputs), ("outputs", group.outputs)):
                for name, axis in axes.items():
                    stays = masks[key].setdefault(name, torch.ones(axis.size, dtype=torch.bool))
                    stays[axis.positions[~torch.isin(axis.channels, kept[group.name])]] = False
    channels = {
        key: {name: stays.nonzero()[:, 0].tolist() for name, stays in by_module.items()}
        for key, by_module in masks.items()
    }
    return Plan.model_validate({**channels, "sizes": sizes})
