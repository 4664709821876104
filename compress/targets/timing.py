"""Timing models in turns, so that a drift in the machine's speed affects them all equally."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Self

import numpy as np
from pydantic import BaseModel

from compress.runtime import progress

BURST = 5
SAMPLES = 100  # enough for a 99th percentile
MIN_SAMPLES, STORED_SAMPLES = 25, 150
SHORTEST, LONGEST = 1.5, 8.0  # seconds


class Latency(BaseModel):
    """The distribution of a model's latency, in milliseconds per call."""

    p50: float
    p90: float
    p99: float
    samples: int
    ms: list[float]  # a subset of the samples, at evenly spaced ranks

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        """Summarise call durations that are given in seconds."""
        p50, p90, p99 = np.percentile(seconds, [50, 90, 99]) * 1e3
        subset = np.sort(seconds)[:: len(seconds) // STORED_SAMPLES + 1]
        ms = [float(f"{1e3 * each:.4g}") for each in subset]
        return cls(p50=p50, p90=p90, p99=p99, samples=len(seconds), ms=ms)


def time_in_turns(bursts: Sequence[Callable[[], list[float]]]) -> list[Latency]:
    """Run the bursts in rotation until there are enough samples, and return each one's latency.

    A burst warms its model up, and returns the seconds that each of the next calls took.
    """
    times: list[list[float]] = [[] for _ in bursts]
    for burst in bursts:  # to warm up
        burst()
    begun, done = perf_counter(), 0.0
    with progress.task("Timing") as update:
        while done < 1:
            for burst, samples in zip(bursts, times, strict=True):
                samples += burst()
            taken, elapsed = len(times[0]), perf_counter() - begun
            enough = min(taken / SAMPLES, elapsed / SHORTEST)
            done = max(enough, min(taken / MIN_SAMPLES, elapsed / LONGEST))
            update(min(1, done))
    return [Latency.of(samples) for samples in times]


def timing_seconds(one_call_each: float) -> float:
    """Estimate the duration of `time_in_turns`, given the seconds to call every model once."""
    sample = one_call_each * (BURST + 1) / BURST
    wanted = min(max(SAMPLES * sample, SHORTEST), max(MIN_SAMPLES * sample, LONGEST))
    return (BURST + 1) * one_call_each + wanted
