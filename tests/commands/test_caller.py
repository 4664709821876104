"""A library call leaves the caller's process as it found it, and tells of its progress."""

import platform
import re
import subprocess
import sys

import pytest
import torch
from compress.progress import shown
from support import TINY

import compress

ALLOCATING = """
import resource
import numpy as np
from compress.runtime.allocator import keeping_freed_memory

def faults():
    np.ones(50 * 2**20, np.uint8)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    np.ones(50 * 2**20, np.uint8)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

found = faults()
with keeping_freed_memory():
    inside = faults()
print(found, inside, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_large_arrays_are_kept_only_while_a_command_runs():
    done = subprocess.run(
        [sys.executable, "-c", ALLOCATING], capture_output=True, check=True, env={}
    )
    found, inside, afterwards = map(int, done.stdout.split())
    assert inside < min(found, afterwards) / 4


def test_the_random_state_is_kept_and_each_step_tells_the_time_left(photos, tmp_path, capsys):
    state = torch.get_rng_state()
    with shown():
        compress.teach(model=TINY, data=photos, out=tmp_path, input_size=16, time="1s")
    assert torch.equal(torch.get_rng_state(), state)
    steps = re.findall(r"Step (\d) of 4: .* \(0:0\d of --time left\)", capsys.readouterr().err)
    assert steps == list("1234")
