"""Keeping freed memory in the process while a command runs."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
WHILE_WORKING = {M_MMAP_THRESHOLD: 2**27, M_TRIM_THRESHOLD: 2**29}
# glibc cannot report its thresholds. It raises them to these by itself, as large arrays are freed.
AFTERWARDS = {M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26}


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc from returning each large tensor to the kernel, and return them all at the end.

    Otherwise every batch faults its arrays in again, which is a third of a small network's time in
    training, and a fifth in scoring. A user who has tuned the allocator keeps that tuning.
    """
    is_tuned = any(
        name.startswith(("MALLOC_", "GLIBC_TUNABLES")) and "ARENA" not in name
        for name in os.environ
    )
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
        libc.malloc_trim(0)
