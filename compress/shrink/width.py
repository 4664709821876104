"""Choosing each group's width, and which of its channels stay."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from compress.shrink.group import Axis, Group

Widths = Mapping[str, int]


@dataclass(frozen=True)
class Limit:
    cost: Callable[[Widths], float]
    most: float


def layerwise_cost(
    groups: Sequence[Group], costs: Mapping[str, float]
) -> Callable[[Widths], float]:
    """A cost, such as MACs, that grows with each layer's inputs times its outputs."""

    def shares(layer: str, side: Callable[[Group], dict[str, Axis]]) -> list[tuple[Group, float]]:
        axes = [(group, side(group)[layer]) for group in groups if layer in side(group)]
        return [(group, len(axis.positions) / axis.size) for group, axis in axes]

    def left(parts: list[tuple[Group, float]], widths: Widths) -> float:
        return 1 - sum(share * (1 - widths[group.name] / group.width) for group, share in parts)

    layers = [
        (cost, shares(name, lambda group: group.inputs), shares(name, lambda group: group.outputs))
        for name, cost in costs.items()
    ]
    return lambda widths: sum(c * left(ins, widths) * left(outs, widths) for c, ins, outs in layers)


def aligned(group: Group, share: float, align: int) -> int:
    """The allowed width that is nearest to a share of the group."""
    step = _step(group, align)
    return (
        group.width
        if share == 1
        else min(group.width, max(1, round(group.width * share / step)) * step)
    )


def narrow(
    groups: Sequence[Group],
    scores: Mapping[str, Tensor],
    widths: Widths,
    limits: Sequence[Limit],
    align: int,
) -> dict[str, int]:
    """Take channels where they do the least harm for what they save, until all limits are met."""
    widths = dict(widths)
    held = {
        group.name: _by_rank(group, scores[group.name]).values.sum(0).double().cumsum(0).tolist()
        for group in groups
    }

    def harm(group: Group, width: int) -> float:
        # Scores add up only for small cuts; the logarithm makes a group's last channels dear.
        kept = held[group.name]
        now, after = (kept[w // group.parts - 1] + 1e-30 for w in (widths[group.name], width))
        return kept[-1] * math.log(now / after)

    while over := [(limit, cost) for limit in limits if (cost := limit.cost(widths)) > limit.most]:
        offers = []
        for group in groups:
            step = _step(group, align)
            # Wide groups move in larger strides, which keeps a large network quick to plan.
            stride = step * max(1, widths[group.name] // (16 * step))
            if width := max(0, (widths[group.name] - stride + step - 1) // step * step):
                after = widths | {group.name: width}
                saved = sum((cost - limit.cost(after)) / limit.most for limit, cost in over)
                if saved > 0:
                    offers.append((harm(group, width) / saved, group.name, width))
        if not offers:
            break
        _, name, width = min(offers)
        widths[name] = width
    return widths


def best_channels(group: Group, scores: Tensor, width: int) -> Tensor:
    within = _by_rank(group, scores).indices[:, : width // group.parts]
    starts = torch.arange(0, group.width, group.width // group.parts)
    return (within + starts[:, None]).flatten().sort().values


def _step(group: Group, align: int) -> int:
    return math.lcm(align // math.gcd(align, group.unit), group.parts)


def _by_rank(group: Group, scores: Tensor) -> torch.return_types.sort:
    return scores.view(group.parts, -1).sort(dim=1, descending=True, stable=True)
