"""Choosing the residual blocks that a network misses least."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from compress.networks.network import Network, runs
from compress.networks.plan import Plan
from compress.networks.structure import Layer
from compress.runtime import step_cache
from compress.shrink.importance import TEMPERATURE


def removable_blocks(network: Network) -> list[str]:
    """The blocks and gates whose parent can call something plain in their place."""
    found = *network.structure.blocks, *network.structure.gates
    names = [name for name in found if not network.protects(name)]
    if runs(network.with_plan(Plan(drop=names))):
        return names
    return [name for name in names if runs(network.with_plan(Plan(drop=[name])))]


def dropping(network: Network, blocks: list[str]) -> Plan:
    """A layer that stands alone as a block takes its norm with it."""
    norms = [layer.norm for layer in network.structure.layers if layer.name in blocks]
    return Plan(drop=[*blocks, *filter(None, norms)])


def rank_blocks(
    network: Network, blocks: list[str], images: Tensor, cost: Callable[[Layer], float]
) -> list[str]:
    """Blocks in the order to remove them: least divergence for what they cost."""

    whole = step_cache.part("logits", lambda: network.logits(images))

    def price(block: str) -> float:
        without = network.with_plan(dropping(network, [block])).logits(images)
        divergence = network.task.divergence(without, whole, TEMPERATURE).item()
        return divergence / (1e-12 + sum(map(cost, network.structure.within(block))))

    return sorted(
        blocks, key=lambda block: step_cache.part(f"without {block}", lambda: price(block))
    )


def ended_at(network: Network, exit: str) -> Network | None:
    """The network with its head moved up to read `exit`, and so in need of fitting again."""
    structure = network.structure
    head, width = structure.layers[-1].name, structure.modules[exit][1]
    if width > network.module.get_parameter(f"{head}.weight").shape[1]:
        return None
    if network.protects(head, *structure.exits[exit]):
        return None
    ended = network.with_plan(Plan(drop=structure.exits[exit], inputs={head: list(range(width))}))
    return replace(ended, blank_head=True) if runs(ended) else None
