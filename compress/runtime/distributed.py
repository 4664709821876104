"""The processes that `torchrun` starts. The first runs the pipeline; the others only help train."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

Value = TypeVar("Value")
PATIENCE = timedelta(days=7)  # Helpers wait through every other stage.


@contextmanager
def joined() -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        yield
        return
    own_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if own_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if own_gpus else "gloo", timeout=PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def broadcast(value: Value | None = None) -> Any:
    """What the first process passes."""
    parcel = [value]
    if world_size() > 1:
        distributed.broadcast_object_list(parcel, device=torch.device("cpu"))
    return value if rank() == 0 else parcel[0]


def synchronised(module: nn.Module) -> nn.Module:
    """The module, with its gradients averaged over the processes."""
    return (
        DistributedDataParallel(module, find_unused_parameters=True) if world_size() > 1 else module
    )
