"""Choosing the residual blocks that a network misses least."""

from torch import Tensor

from compress.distill.losses.kd import soft_target_loss
from compress.networks.network import Network
from compress.shrink.importance import TEMPERATURE
from compress.shrink.plan import Plan


def removable_blocks(network: Network) -> list[str]:
    """The blocks whose parent can call something plain in their place."""

    def runs_without(block: str) -> bool:
        try:
            network.cut(Plan(drop=[block])).logits(network.example())
        except Exception:  # The user's code can raise anything.
            return False
        return True

    return [block for block in network.structure.blocks if runs_without(block)]


def rank_blocks(network: Network, blocks: list[str], images: Tensor) -> list[str]:
    """Blocks in the order to remove them: least divergence for the MACs that they cost."""
    answers = network.logits(images)

    def price(block: str) -> float:
        without = network.cut(Plan(drop=[block])).logits(images)
        saved = 1 + network.structure.macs_within(block)
        return soft_target_loss(without, answers, TEMPERATURE).item() / saved

    return sorted(blocks, key=price)
