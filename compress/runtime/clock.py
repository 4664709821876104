"""Time left, for work that sizes itself to a deadline."""

import math
from dataclasses import dataclass, field
from time import monotonic

from compress.runtime import step_cache

DEFAULT_SECONDS = 600.0
START_UP_SECONDS = 6


def now() -> float:
    """In a resumed run, this goes on from where the last try stopped."""
    return step_cache.now(monotonic())


@dataclass(frozen=True)
class Clock:
    seconds: float = math.inf
    started: float = field(default_factory=now)

    @classmethod
    def for_command(cls, seconds: float | None, begun: float) -> "Clock":
        """Aim short of the limit: imports came before, and the pace of training drifts."""
        limit = 0.97 * (seconds or DEFAULT_SECONDS) - START_UP_SECONDS
        return cls(limit, step_cache.now(begun))

    @property
    def elapsed(self) -> float:
        return now() - self.started

    @property
    def left(self) -> float:
        return max(0.0, self.seconds - self.elapsed)

    @property
    def share_used(self) -> float:
        return min(1.0, self.elapsed / self.seconds) if self.seconds else 1.0

    def part(self, share: float = 1.0, reserve: float = 0.0) -> "Clock":
        """A clock that starts now, with a share of what is left after `reserve` seconds."""
        return Clock(share * max(0.0, self.left - reserve))
