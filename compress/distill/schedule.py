"""Which views each step trains on, and at what share of the peak learning rate."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from compress.runtime.clock import Clock

WARM_UP = 20
DECAY = 0.7  # the share of the steps over which the rate falls to zero


class Schedule:
    """The learning rate at each step, as a share of the peak: warm up, hold, then fall linearly.

    The rate does not depend on the number of steps until it starts to fall. Up to then the clock
    may revise that number, and a run that is given the final number repeats this one exactly.
    """

    def __init__(self, steps: int, clock: Clock, fewest: int = 0) -> None:
        self.steps = self.most = steps
        self.clock = clock
        self.fewest = fewest
        self.taken = 0  # the steps taken before an interruption
        self._warm: tuple[int, float] | None = None  # a step, and when it began

    def __iter__(self) -> Iterator[float]:
        for step in count(self.taken):
            if step == self.taken + 2:  # The first are slow: kernels are chosen, memory claimed.
                self._warm = step, self.clock.elapsed
            elif self._warm and step <= (1 - DECAY) * self.steps:
                per_step = (self.clock.elapsed - self._warm[1]) / (step - self._warm[0])
                affordable = max(step + self.clock.left / per_step, step / (1 - DECAY), self.fewest)
                self.steps = int(min(self.most, affordable))
            if step >= self.steps:
                return
            yield min(1, (step + 1) / WARM_UP) * min(1, (self.steps - step) / (DECAY * self.steps))


def batches(
    images: int, views: int | None, size: int, seed: int, members: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """Yield endless batches of view numbers, from the first `views` views or from ever new ones.

    An epoch shows each image once, or each of the images `members`. Short batches are dropped: SP
    learns nothing from one image.
    """
    random = np.random.default_rng(seed)
    members = np.arange(min(images, views or images)) if members is None else members
    size = min(size, len(members))
    turns = (views - members + images - 1) // images if views else None
    offsets = random.integers(1 << 30, size=len(members))
    for epoch in count():
        turn = epoch if turns is None else (epoch + offsets) % turns
        order = random.permutation(members + turn * images)
        yield from order[: len(order) // size * size].reshape(-1, size)
