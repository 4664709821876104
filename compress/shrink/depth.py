"""Reducing a network's depth, by removing blocks or by truncating it."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from compress.networks.network import Network, runs
from compress.networks.plan import Plan
from compress.networks.structure import Layer
from compress.runtime import step_cache
from compress.shrink.importance import TEMPERATURE


def removable_blocks(network: Network) -> list[str]:
    """Return the unprotected blocks and gates that can be replaced by an identity."""
    found = *network.structure.blocks, *network.structure.gates
    names = [name for name in found if not network.protects(name)]
    if runs(network.with_plan(Plan(drop=names))):
        return names
    return [name for name in names if runs(network.with_plan(Plan(drop=[name])))]


def dropping(network: Network, blocks: list[str]) -> Plan:
    """Return the plan that removes these blocks, and the norm of any that is a single layer."""
    norms = [layer.norm for layer in network.structure.layers if layer.name in blocks]
    return Plan(drop=[*blocks, *filter(None, norms)])


def rank_blocks(
    network: Network, blocks: list[str], images: Tensor, cost: Callable[[Layer], float]
) -> list[str]:
    """Return the blocks in the order to remove them: least divergence per unit of cost first."""

    original = step_cache.part("logits", lambda: network.logits(images))

    def harm_per_cost(block: str) -> float:
        without = network.with_plan(dropping(network, [block])).logits(images)
        divergence = network.task.divergence(without, original, TEMPERATURE).item()
        return divergence / (1e-12 + sum(map(cost, network.structure.within(block))))

    return sorted(blocks, key=lambda b: step_cache.part(f"without {b}", lambda: harm_per_cost(b)))


def truncated_at(network: Network, exit: str) -> Network | None:
    """Return the network truncated after the module `exit`, with a head that must be refitted.

    Return None if the head is too narrow to read that module, if a protected module would change,
    or if the result does not run.
    """
    structure = network.structure
    head, width = structure.layers[-1].name, structure.modules[exit][1]
    if width > network.module.get_parameter(f"{head}.weight").shape[1]:
        return None
    if network.protects(head, *structure.exits[exit]):
        return None
    truncated = network.with_plan(
        Plan(drop=structure.exits[exit], inputs={head: list(range(width))})
    )
    return replace(truncated, unfitted_head=True) if runs(truncated) else None
