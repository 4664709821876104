"""Choosing each group's width, and which of its channels stay."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compress.shrink.group import Group

Widths = Mapping[str, int]
Cost = Callable[[Widths], float]


class Limit(NamedTuple):
    """An upper limit, `most`, on a cost that depends on the groups' widths."""

    cost: Cost
    most: float


def layerwise_cost(groups: Sequence[Group], costs: Mapping[str, float]) -> Cost:
    """Return a function that estimates a total cost, such as MACs, from the groups' widths.

    `costs` holds each layer's unpruned cost, which is scaled by the fractions of its inputs and of
    its outputs that remain.
    """

    def shares(layer: str, direction: str) -> list[tuple[Group, float]]:
        """Return each group's fraction of the layer's "inputs" or "outputs"."""
        axes = [(group, getattr(group, direction).get(layer)) for group in groups]
        return [(group, len(axis.positions) / axis.size) for group, axis in axes if axis]

    def remaining(parts: list[tuple[Group, float]], widths: Widths) -> float:
        return 1 - sum(share * (1 - widths[group.name] / group.width) for group, share in parts)

    layers = [(c, shares(name, "inputs"), shares(name, "outputs")) for name, c in costs.items()]
    return lambda widths: sum(
        c * remaining(ins, widths) * remaining(outs, widths) for c, ins, outs in layers
    )


def aligned(group: Group, share: float, align: int) -> int:
    """Return the allowed width that is nearest to the fraction `share` of the group's width."""
    step = _step(group, align)
    nearest = max(1, round(group.width * share / step)) * step
    return group.width if share == 1 else min(group.width, nearest)


def narrow(
    groups: Sequence[Group],
    scores: Mapping[str, Tensor],
    widths: Widths,
    limits: Sequence[Limit],
    align: int,
) -> dict[str, int]:
    """Return the widths, reduced until every limit is met or no group can be narrowed further.

    Each step narrows the group that loses the least importance for the cost that it saves.
    """
    widths = dict(widths)
    ranked = {group.name: _by_rank(group, scores[group.name]).values for group in groups}
    cumulative = {name: each.sum(0).double().cumsum(0).tolist() for name, each in ranked.items()}

    def harm(group: Group, width: int) -> float:
        """Return the estimated damage of narrowing the group to `width`.

        Scores add up only when few channels are removed, so a logarithm makes a group's last
        channels expensive.
        """
        kept = cumulative[group.name]
        now, after = (kept[w // group.parts - 1] + 1e-30 for w in (widths[group.name], width))
        return kept[-1] * math.log(now / after)

    while over := [(limit, cost) for limit in limits if (cost := limit.cost(widths)) > limit.most]:
        moves = []
        for group in groups:
            step = _step(group, align)
            # Wide groups move in larger strides, which keeps a large network quick to plan.
            stride = step * max(1, widths[group.name] // (16 * step))
            if width := max(0, (widths[group.name] - stride + step - 1) // step * step):
                after = widths | {group.name: width}
                saved = sum((cost - limit.cost(after)) / limit.most for limit, cost in over)
                if saved > 0:
                    moves.append((harm(group, width) / saved, group.name, width))
        if not moves:
            break
        _, name, width = min(moves)
        widths[name] = width
    return widths


def best_channels(group: Group, scores: Tensor, width: int) -> Tensor:
    """Return the indices of the `width` best channels, taken evenly from the group's parts."""
    within = _by_rank(group, scores).indices[:, : width // group.parts]
    starts = torch.arange(0, group.width, group.width // group.parts)
    return (within + starts[:, None]).flatten().sort().values


def _step(group: Group, align: int) -> int:
    """Return the number that the group's pruned width must be a multiple of."""
    return math.lcm(align // math.gcd(align, group.unit), group.parts)


def _by_rank(group: Group, scores: Tensor) -> torch.return_types.sort:
    """Sort the scores within each part of the group, the highest first."""
    return scores.view(group.parts, -1).sort(dim=1, descending=True, stable=True)
