"""What a budget asks of a candidate, and which of two candidates serves it better."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from compress.search.referee import Score

POINTS_A_DOUBLING = 2.0  # about what halving a small network's latency costs
LEAST_HOPE = 0.25  # points. One short training that gained nothing does not rule out a long one.
FILL = 0.92  # the share of a limit that a cut aims at
INT8_GAIN = 1.4  # the speed that int8 may add, until it is measured


def merit(drop: float, ms: float) -> float:
    """Accuracy and speed on one scale; lower is better."""
    return drop + POINTS_A_DOUBLING * math.log2(ms)


class Status(IntEnum):
    MET = 0
    MET_WITHOUT_MARGIN = 1
    MISSED = 2


class Standing(NamedTuple):
    verdict: Score
    ms: float
    mb: float


@dataclass(frozen=True)
class Budget:
    """The most accurate within a latency or size; with neither, the fastest within the drop."""

    max_drop: float | None
    latency: float | None
    size: float | None

    @property
    def limits_cost(self) -> bool:
        return bool(self.latency or self.size)

    @property
    def fast_enough(self) -> float:
        """The milliseconds below which more speed earns nothing."""
        return self.latency or (1e6 if self.size else 0)

    def excess(self, standing: Standing) -> float:
        """How many times too slow or too large it is; up to 1, it fits."""
        return max(standing.ms / (self.latency or math.inf), standing.mb / (self.size or math.inf))

    def spare(self, verdict: Score, trained_out: bool = True) -> float:
        """Points of accuracy to spare, counting on what more training would bring if it is due."""
        assert self.max_drop is not None
        return self.max_drop - verdict.bound + (0 if trained_out else max(LEAST_HOPE, verdict.hope))

    def within_reach(self, standing: Standing) -> bool:
        return self.spare(standing.verdict, trained_out=False) >= 0

    def promise(self, standing: Standing) -> tuple[bool, float]:
        """Orders briefly trained students by where they should end up, the best first."""
        if self.limits_cost:
            return False, merit(standing.verdict.drop, max(1, self.excess(standing)))
        spare = self.spare(standing.verdict, trained_out=False)
        # A student can shrink but never grow, so one that is out of reach is no use however fast.
        return (True, -spare) if spare < 0 else (False, merit(-spare, standing.ms))

    def rank(self, standing: Standing) -> tuple[Status, float]:
        """Orders finished models, the best first."""
        verdict = standing.verdict
        if self.limits_cost:
            excess = self.excess(standing)
            return (Status.MET, verdict.drop) if excess <= 1 else (Status.MISSED, excess)
        if self.spare(verdict) >= 0:
            return Status.MET, standing.ms
        assert self.max_drop is not None
        close = verdict.drop <= self.max_drop
        return Status.MET_WITHOUT_MARGIN if close else Status.MISSED, verdict.drop

    def outcome(self, standing: Standing) -> Status:
        return self.rank(standing)[0]
