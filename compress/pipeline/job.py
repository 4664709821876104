"""What `run` and `teach` both do before and after their own work."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from compress import progress
from compress.clock import DEFAULT_SECONDS, Clock, now
from compress.data.preprocess import Preprocess
from compress.data.read import read_data, read_train
from compress.data.splits import Data
from compress.data.views import Views
from compress.distill import team
from compress.distill.loop import help_train
from compress.distill.teacher import CACHE_LIMIT
from compress.errors import InputError
from compress.networks.architectures import build
from compress.networks.own import lending
from compress.networks.saved import read_description
from compress.pipeline.allocator import keep_freed_memory
from compress.pipeline.folder import claim, resuming
from compress.pipeline.objects import Objects
from compress.recipe import Augment, Job
from compress.report.tensorboard import logging_to

Result = TypeVar("Result")


def perform(job: Job, objects: Objects, work: Callable[[Data, Clock], Result]) -> Result:
    begun = now()
    keep_freed_memory()
    torch.manual_seed(job.seed)
    with team.joined(), lending(objects.modules):
        if team.rank():
            return _help(job, objects)
        with claim(job, *job.sources), progress.taking_notes(), logging_to(job.tensorboard):
            data = _read(job, objects)
            with resuming(job, data):
                result = work(data, Clock.for_command(job.time, begun))
        team.from_leader(result)
        return result


def _read(job: Job, objects: Objects) -> Data:
    seconds = (job.time or DEFAULT_SECONDS) if job.is_timed else None
    return read_data(
        objects.source(job.data),
        job.scratch,
        train_images=job.train_images,
        seconds=seconds,
        labels=job.reads_labels,
        balanced=job.is_balanced,
    )


def training_views(
    job: Job, data: Data, framing: Preprocess, augment: Augment, trains: bool = True
) -> Views:
    """Once the disk is known to hold them."""
    team.from_leader((framing, augment, data.sampled))
    views = Views(data.train, framing, augment, job.seed, job.scratch)
    if not trains:
        return views
    needed, free = views.bytes_needed(), shutil.disk_usage(job.out).free
    if needed > free:
        raise InputError(
            f"The decoded images need {needed / 1e9:.1f} GB in {job.out}, which has "
            f"{free / 1e9:.1f} GB free. Choose another --out, or lower --train-images."
        )
    progress.say(
        f"Disk: up to {max(0.1, needed / 1e9):.1f} GB for decoded images, and at most "
        f"{CACHE_LIMIT / 1e9:.0f} GB for the teacher's answers."
    )
    return views


def _help(job: Job, objects: Objects) -> Result:  # type: ignore[type-var]
    """In the other processes of a `torchrun`."""
    with progress.watched_by(progress.Watcher()):
        framing, augment, sampled = team.from_leader()
        for name in map(str, filter(None, job.sources)):
            if (folder := Path(name).expanduser()).is_dir():
                name = read_description(folder).architecture
            if ".py:" in name:  # The classes of a user's file must be known before they arrive.
                build(name, pretrained=False)
        scratch = job.scratch if job.scratch.is_dir() else None  # It may be elsewhere.
        train = read_train(objects.source(job.data), scratch, sampled, job.reads_labels)
        result: Result = help_train(Views(train, framing, augment, job.seed, scratch))
    return result
