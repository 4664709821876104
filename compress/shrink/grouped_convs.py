"""Pruning grouped convs by removing whole filter groups.

Each filter group is a separate matrix product, so narrowing all of them would save MACs but little
time.
"""

from collections.abc import Collection
from dataclasses import replace

from compress.networks.network import Network
from compress.networks.structure import Conv
from compress.shrink.group import Axis, Group

MIN_GROUPS = 6  # With fewer, a whole group is too coarse a step.


def by_whole_groups(network: Network, groups: list[Group], apart: Collection[str]) -> list[Group]:
    """Return the groups, with the input and output groups of each grouped conv joined into one.

    Each channel of a joined group is a whole filter group. Groups that are named in `apart` are not
    joined.
    """
    for layer in network.structure.layers:
        conv = network.module.get_submodule(name := layer.name)
        if not isinstance(conv, Conv) or conv.groups < MIN_GROUPS or layer.depthwise:
            continue
        free = [g for g in groups if not (g.fixed or g.name in apart) and g.parts == conv.groups]
        read = [g for g in free if name in g.inputs and g.width == conv.in_channels]
        written = [g for g in free if name in g.outputs and g.width == conv.out_channels]
        if len({id(group) for group in read + written}) == 2:
            joined = _joined(name, conv.groups, read[0], written[0])
            groups = [joined, *(g for g in groups if g is not read[0] and g is not written[0])]
    return groups


def _joined(conv: str, count: int, read: Group, written: Group) -> Group:
    """Return one group whose `count` channels are the filter groups of the named conv."""

    def in_filter_groups(direction: str) -> dict[str, Axis]:
        """Return the axes of the layers' "inputs" or "outputs", counted in filter groups."""
        return {
            name: replace(axis, channels=axis.channels // (group.width // count))
            for group in (read, written)
            for name, axis in getattr(group, direction).items()
        }

    inputs = {name: axis for name, axis in in_filter_groups("inputs").items() if name != conv}
    sizes = {f"{conv}.groups": 1, f"{conv}.in_channels": (unit := read.width // count)}
    return Group(f"{conv}.groups", count, 1, inputs, in_filter_groups("outputs"), sizes, unit)
