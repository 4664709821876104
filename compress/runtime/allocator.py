"""Keeping freed memory in the process while a command runs."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
WHILE_WORKING = {M_MMAP_THRESHOLD: 2**27, M_TRIM_THRESHOLD: 2**29}
# glibc cannot report its thresholds, so we restore those that it reaches by itself in normal use.
AFTERWARDS = {M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26}


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Make glibc keep freed memory for reuse while inside, and release it at the end.

    Otherwise every batch page-faults its arrays in again, which costs a small network a third of
    its training time and a fifth of its scoring time. Nothing changes if the user has tuned the
    allocator through the environment.
    """
    tunables = [name for name in os.environ if name.startswith(("MALLOC_", "GLIBC_TUNABLES"))]
    is_tuned = any("ARENA" not in name for name in tunables)
    if platform.libc_ver()[0] != "glibc" or is_tuned:
        yield
        return
    libc = ctypes.CDLL(None)
    try:
        for setting in WHILE_WORKING.items():
            libc.mallopt(*setting)
        yield
    finally:
        for setting in AFTERWARDS.items():
            libc.mallopt(*setting)
        release_freed_memory()


def release_freed_memory() -> None:
    """Return freed memory to the system, before work whose arrays would not fit in its gaps."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
