"""Distributed training under `torchrun`. Rank 0 runs the pipeline, and the others only train."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

Value = TypeVar("Value")
TIMEOUT = timedelta(days=7)  # The other ranks wait while rank 0 runs every stage but training.


@contextmanager
def joined() -> Iterator[None]:
    """Join the process group while inside, if `torchrun` started several processes."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        yield
        return
    own_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if own_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if own_gpus else "gloo", timeout=TIMEOUT)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def broadcast(value: Value | None = None) -> Any:
    """Return, in every process, the value that rank 0 passes."""
    objects = [value]
    if world_size() > 1:
        distributed.broadcast_object_list(objects, device=torch.device("cpu"))
    return value if rank() == 0 else objects[0]


def synchronised(module: nn.Module) -> nn.Module:
    """Return the module, wrapped to average its gradients if there are several processes."""
    if world_size() == 1:
        return module
    return DistributedDataParallel(module, find_unused_parameters=True)
