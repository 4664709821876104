"""Threads for work that releases the GIL: decoding images and running ONNX Runtime."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from compress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """The cores that this process may use, which in a container can be few of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def each_chunk(
    work: Callable[[Sequence[Item]], Result], items: Sequence[Item], size: int, title: str
) -> Iterator[Result]:
    """Apply `work` to each run of `size` items, on every core, and keep the order."""
    pool = ThreadPoolExecutor(cores())
    try:
        jobs = [pool.submit(work, items[at : at + size]) for at in range(0, len(items), size)]
        yield from (job.result() for job in progress.track(jobs, title))
    finally:
        pool.shutdown(cancel_futures=True)
