"""Choosing between float32 and bfloat16 for the teacher's pass on a CPU, by timing both."""

from time import perf_counter
from typing import Literal

import torch

from compress.data.views import Views
from compress.networks.fold import folded
from compress.networks.network import Network
from compress.runtime import step_cache

WORTH_TIMING = 2e11  # multiply-accumulates for one view of every image
MIN_GAIN = 1.2
TOLERANCE = 0.05  # the largest error in a logit, as a share of the largest logit
IMAGES = 8


def faster_precision(network: Network, views: Views) -> Literal["float32", "bfloat16"]:
    """Return bfloat16 if the pass is long, and that is clearly faster here and as good."""
    is_native = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))
    if network.graph or not is_native or network.structure.macs * len(views) < WORTH_TIMING:
        return "float32"

    def work(_: step_cache.Step) -> bool:
        teacher = folded(network).copy()
        teacher.module.to(memory_format=teacher.layout)
        images = teacher.render(views, range(IMAGES))

        def run(is_half: bool) -> tuple[float, torch.Tensor]:
            begun = perf_counter()
            with torch.autocast("cpu", torch.bfloat16, enabled=is_half):
                logits = teacher.logits(images).float()
            return perf_counter() - begun, logits

        try:
            (full, exact), (half, rounded) = [*map(run, (False, True, False, True))][2:]
        except RuntimeError:  # An operator has no bfloat16 kernel.
            return False
        is_close = (rounded - exact).abs().max() <= TOLERANCE * exact.abs().max()
        return bool(is_close) and MIN_GAIN * half < full

    is_better = step_cache.cached("bfloat16", lambda: [network.identity], work)
    return "bfloat16" if is_better else "float32"
