"""What `run` and `teach` both do before and after their own work."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import torch

from compress.commands.folder import claim, resuming
from compress.commands.objects import Objects
from compress.config.recipe import Job, Recipe
from compress.config.stages import Augment
from compress.data.hints import Fit, Hints, fit_to_names
from compress.data.preprocess import Preprocess
from compress.data.read import read_data, read_train
from compress.data.splits import Data
from compress.data.views import Views
from compress.distill.loop import train_as_worker
from compress.distill.teacher_outputs import CACHE_LIMIT
from compress.errors import InputError
from compress.networks.classes import match_classes
from compress.networks.loading.architectures import build
from compress.networks.loading.load import load
from compress.networks.loading.saved import read_description
from compress.networks.loading.user_code import registered_modules
from compress.networks.network import Network
from compress.report.tensorboard import logging_to
from compress.runtime import distributed, progress, step_cache
from compress.runtime.allocator import keeping_freed_memory
from compress.runtime.clock import DEFAULT_SECONDS, START_UP_SECONDS, Clock, now

Result = TypeVar("Result")


@dataclass(frozen=True)
class FollowUp:
    """How a job builds on a finished one, whose options it repeats."""

    scratch: Path  # the finished job's cache
    spent: float  # the seconds that it took
    seconds: float | None  # the time that this job has, or None if it trains nothing


@keeping_freed_memory()
def do_job(
    job: Job,
    objects: Objects,
    work: Callable[[Data, Clock], Result],
    steps: int,
    follow_up: FollowUp | None = None,
) -> Result:
    """Claim the output folder, read the data and do the work. `steps` counts progress steps."""
    begun = now()
    with (
        torch.random.fork_rng(devices=[]),
        distributed.joined(),
        registered_modules(objects.modules),
    ):
        torch.manual_seed(job.seed)
        if distributed.rank():
            return _work_for_rank_zero(job, objects)
        with claim(job, *job.sources), progress.taking_notes(), logging_to(job.tensorboard):
            seconds = (job.time or DEFAULT_SECONDS) if job.is_timed else None
            progress.begin(steps, follow_up.seconds if follow_up else seconds)
            progress.step("Reading the data")
            data = _read(job, objects, seconds)
            with resuming(job, data, follow_up.scratch if follow_up else None):
                if follow_up:
                    step_cache.branch(f"after {follow_up.spent}")
                limit = (follow_up.seconds or START_UP_SECONDS) if follow_up else job.time
                result = work(data, Clock.for_command(limit, begun))
        distributed.broadcast(result)
        return result


def _read(job: Job, objects: Objects, seconds: float | None) -> Data:
    return read_data(
        objects.source(job.data),
        job.scratch,
        hints=_hints(job),
        train_images=job.train_images,
        seconds=seconds,
        labels=job.reads_labels,
        balanced=job.is_balanced,
    )


def _hints(job: Job) -> Hints:
    """Return what settles doubts about the data. It is the same in every process of a torchrun."""
    if not isinstance(job, Recipe):
        return Hints(job, partial(fit_to_names, job.classes or []))

    @cache
    def teacher() -> Network:
        name, weights = job.teachers[0]
        return load(name, job.model_copy(update={"weights": weights}))

    def fit(classes: Sequence[str]) -> Fit:
        """Return how well these classes match the teacher's outputs.

        The check leaves the random state and the notes as they were, so that it cannot change the
        run.
        """
        with torch.random.fork_rng(devices=[]), progress.without_notes():
            if match_classes(teacher(), classes, keep_all=True, in_order=False):
                return Fit.NAMES
            return Fit.COUNT if match_classes(teacher(), classes, keep_all=True) else Fit.NONE

    return Hints(job, fit)


def training_views(
    job: Job, data: Data, preprocess: Preprocess, augment: Augment, trains: bool = True
) -> Views:
    """Build the augmented training set. Raise InputError if it `trains` and disk space is short."""
    distributed.broadcast((preprocess, augment, data.sampled))
    views = Views(data.train, preprocess, augment, job.seed, job.scratch)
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


def _work_for_rank_zero(job: Job, objects: Objects) -> Result:  # type: ignore[type-var]
    """Load the training data and join every training, in a `torchrun` process other than rank 0."""
    with progress.watched_by(progress.Watcher()):
        preprocess, augment, sampled = distributed.broadcast()
        for name in map(str, filter(None, job.sources)):
            if (folder := Path(name).expanduser()).is_dir():
                name = read_description(folder).architecture
            if ".py:" in name:  # The classes of a user's file must be known before they arrive.
                build(name, pretrained=False)
        scratch = job.scratch if job.scratch.is_dir() else None  # It may be elsewhere.
        source = objects.source(job.data)
        train = read_train(source, scratch, sampled, job.reads_labels, _hints(job))
        result: Result = train_as_worker(Views(train, preprocess, augment, job.seed, scratch))
    return result
