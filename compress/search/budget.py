"""Whether a trial meets the user's budget, and which of two trials serves it better."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from compress.search.metric import Score

POINTS_PER_DOUBLING = 2.0  # about what halving a small network's latency costs
MIN_EXPECTED_GAIN = 0.25  # points. A long training may help where a short one did not.
FILL = 0.92  # the fraction of a limit that pruning aims at
INT8_GAIN = 1.4  # the speedup assumed for int8, until it is measured


def tradeoff(drop: float, ms: float) -> float:
    """Combine an accuracy drop and a latency into one number. Lower is better."""
    return drop + POINTS_PER_DOUBLING * math.log2(ms)


class Status(IntEnum):
    """How a trial stands against the budget. The margin allows for sampling noise on `val`."""

    MET = 0
    MET_WITHOUT_MARGIN = 1
    MISSED = 2


class TrialResult(NamedTuple):
    """A model's score, latency and file size, either estimated or measured."""

    score: Score
    ms: float
    mb: float


@dataclass(frozen=True)
class Budget:
    """The search's goal: the most accurate model within a latency or size limit.

    With neither limit, the goal is the fastest model within `max_drop`.
    """

    max_drop: float | None
    latency: float | None
    size: float | None

    @property
    def limits_cost(self) -> bool:
        return bool(self.latency or self.size)

    @property
    def fast_enough(self) -> float:
        """The latency in milliseconds below which more speed is of no use."""
        return self.latency or (1e6 if self.size else 0)

    def excess(self, result: TrialResult) -> float:
        """Return latency or size over its limit, whichever is worse. Up to 1, the model fits."""
        return max(result.ms / (self.latency or math.inf), result.mb / (self.size or math.inf))

    def spare(self, score: Score, fully_trained: bool = True) -> float:
        """Return the points of accuracy left under `max_drop`, which are negative for a miss.

        Unless the model is `fully_trained`, the expected gain of more training is counted in.
        """
        assert self.max_drop is not None
        return (
            self.max_drop
            - score.bound
            + (0 if fully_trained else max(MIN_EXPECTED_GAIN, score.expected_gain))
        )

    def within_reach(self, result: TrialResult) -> bool:
        """Return whether the trial is expected to meet `max_drop` after more training."""
        return self.spare(result.score, fully_trained=False) >= 0

    def screening_rank(self, result: TrialResult) -> tuple[bool, float]:
        """Return a sort key that puts first the short trial that is expected to end up best."""
        if self.limits_cost:
            return False, tradeoff(result.score.drop, max(1, self.excess(result)))
        spare = self.spare(result.score, fully_trained=False)
        # A student can shrink but never grow, so one that is out of reach is no use however fast.
        return (True, -spare) if spare < 0 else (False, tradeoff(-spare, result.ms))

    def rank(self, result: TrialResult) -> tuple[Status, float]:
        """Return a sort key that puts the best finished model first."""
        score = result.score
        if self.limits_cost:
            excess = self.excess(result)
            return (Status.MET, score.drop) if excess <= 1 else (Status.MISSED, excess)
        if self.spare(score) >= 0:
            return Status.MET, result.ms
        assert self.max_drop is not None
        close = score.drop <= self.max_drop
        return Status.MET_WITHOUT_MARGIN if close else Status.MISSED, score.drop

    def outcome(self, result: TrialResult) -> Status:
        return self.rank(result)[0]
