"""Time left, for work that sizes itself to a deadline."""

import math
from dataclasses import dataclass, field
from time import monotonic

from compress.runtime import step_cache

DEFAULT_SECONDS = 600.0
START_UP_SECONDS = 6


def now() -> float:
    """Return the run's time in seconds. A resumed run continues from where it was interrupted."""
    return step_cache.now(monotonic())


@dataclass(frozen=True)
class Clock:
    """A time budget of `seconds`, counted from `started`. By default it has no limit."""

    seconds: float = math.inf
    started: float = field(default_factory=now)

    @classmethod
    def for_command(cls, seconds: float | None, begun: float) -> "Clock":
        """Return the clock for a command that began at the monotonic time `begun`.

        It ends a little before `seconds`, because imports took time earlier and training speed
        varies.
        """
        limit = 0.985 * (seconds or DEFAULT_SECONDS) - START_UP_SECONDS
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
        """Return a clock that starts now, with `share` of the time left after `reserve` seconds."""
        return Clock(share * max(0.0, self.left - reserve))
