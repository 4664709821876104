"""Threads for work that releases the GIL: decoding images and running ONNX Runtime."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import loky

from compress.runtime import progress

Item = TypeVar("Item")
Result = TypeVar("Result")
PREFETCH = 2


def cores() -> int:
    """Return how many cores this process may use, given its affinity and its cgroup's quota."""
    return loky.cpu_count()


@contextmanager
def torch_threads_within_quota() -> Iterator[None]:
    """Limit torch's threads to `cores()` while inside. By itself, torch ignores a CPU quota."""
    import torch

    if (before := torch.get_num_threads()) <= cores():
        yield
        return
    torch.set_num_threads(cores())
    try:
        yield
    finally:
        torch.set_num_threads(before)


def each_chunk(
    work: Callable[[Sequence[Item]], Result], items: Sequence[Item], size: int, title: str
) -> Iterator[Result]:
    """Yield the result of `work` on each chunk of `size` items, in order, using every core."""
    pool = ThreadPoolExecutor(cores())
    try:
        starts = range(0, len(items), size)
        results = pool.map(lambda at: work(items[at : at + size]), starts)
        yield from (next(results) for _ in progress.track(starts, title))
    finally:
        pool.shutdown(cancel_futures=True)


def ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `work(item)` for each item in order, computing the next few in background threads."""
    with ThreadPoolExecutor(PREFETCH) as pool:
        jobs: deque[Future[Result]] = deque()
        for item in items:
            jobs.append(pool.submit(work, item))
            if len(jobs) > PREFETCH:
                yield jobs.popleft().result()
        yield from (job.result() for job in jobs)
