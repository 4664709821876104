"""Convs with many groups of filters, which lose whole groups.

Each group is a product of its own, so thinning them all would save MACs and little time.
"""

from collections.abc import Collection
from dataclasses import replace

from compress.networks.network import Network
from compress.networks.structure import Conv
from compress.shrink.group import Axis, Group

FEWEST = 6  # With fewer, a whole group is too coarse a step.


def by_whole_groups(network: Network, groups: list[Group], apart: Collection[str]) -> list[Group]:
    """With the channels that such a conv reads, and those that it writes, as one group."""
    for layer in network.structure.layers:
        conv = network.module.get_submodule(name := layer.name)
        if not isinstance(conv, Conv) or conv.groups < FEWEST or layer.depthwise:
            continue
        free = [g for g in groups if not (g.fixed or g.name in apart) and g.parts == conv.groups]
        read = [g for g in free if name in g.inputs and g.width == conv.in_channels]
        written = [g for g in free if name in g.outputs and g.width == conv.out_channels]
        if len({id(group) for group in read + written}) == 2:
            joined = _joined(name, conv.groups, read[0], written[0])
            groups = [joined, *(g for g in groups if g is not read[0] and g is not written[0])]
    return groups


def _joined(conv: str, count: int, read: Group, written: Group) -> Group:
    def in_units(side: str) -> dict[str, Axis]:
        return {
            name: replace(axis, channels=axis.channels // (group.width // count))
            for group in (read, written)
            for name, axis in getattr(group, side).items()
        }

    inputs = {name: axis for name, axis in in_units("inputs").items() if name != conv}
    sizes = {f"{conv}.groups": 1, f"{conv}.in_channels": (unit := read.width // count)}
    return Group(f"{conv}.groups", count, 1, inputs, in_units("outputs"), sizes, unit)
