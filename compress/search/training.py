"""How a student of the search trains: its learning rate, its frozen layers and its blend."""

from compress.config.stages import Round
from compress.distill.blend import blended
from compress.distill.loop import Trained
from compress.networks.network import Network
from compress.runtime.clock import Clock
from compress.search.rounds import RoundTrainer
from compress.search.validation import Validation

FULL_RATE_DROP = 6  # the drop, in points, from which a student trains at the full rate
MIN_RATE_SHARE, RATE_DECAY = 0.2, 0.8  # floors, as shares of the full and the last rate
FREEZE, FREEZE_HEAVILY_PRUNED = 0.45, 0.1
HEAVY_DROP = 25  # the drop, in points, from which even the first layers must train
HALF_WAY, NEARLY_RIGHT = 0.5, 0.6  # If training leaves this share of the errors, a blend may win.


def train_round(
    trainer: RoundTrainer, val: Validation, network: Network, rounds: list[Round], clock: Clock
) -> tuple[Trained, Round]:
    """Train the network that `rounds` made, and return it with their last round filled in.

    The learning rate grows with the accuracy that was lost, since a high rate harms a nearly right
    network. Early layers are frozen: they are the slowest to train, and need it least.
    """
    before = val.sample.score(network)
    full_rate = trainer.options.learning_rate
    needed = full_rate * min(1, max(MIN_RATE_SHARE, before.drop / FULL_RATE_DROP))
    decayed = [RATE_DECAY * turn.learning_rate for turn in rounds if turn.steps][-1:]
    is_heavily_pruned = before.drop > HEAVY_DROP and bool(rounds[-1].shrink.widths)
    freeze = (FREEZE_HEAVILY_PRUNED if is_heavily_pruned else FREEZE) * network.trained
    plan = rounds[-1].updated(learning_rate=round(max([needed, *decayed]), 6), freeze=freeze)

    return trainer.train(network, plan, clock, lambda after: best_blend(val.sample, network, after))


def best_blend(val: Validation, before: Network, after: Network) -> float:
    """Return the share of training's change to keep: all, or half if that scores better."""
    error = val.score(after).error
    if error <= NEARLY_RIGHT * val.score(before).error:
        return 1
    return HALF_WAY if val.score(blended(before, after, HALF_WAY)).error < error else 1
