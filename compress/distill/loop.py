"""The one training loop: for students, for `teach`, for quantized graphs, and in every process."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from compress.config.stages import Distill
from compress.data.views import Views
from compress.distill.learner import Batch, Learner
from compress.distill.schedule import Schedule, batches
from compress.distill.teacher_outputs import TeacherOutputs
from compress.errors import InputError, StageError
from compress.networks.network import Network
from compress.runtime import distributed, progress
from compress.runtime.parallel import ahead
from compress.runtime.step_cache import Step


@dataclass(frozen=True)
class Trained:
    """A trained network, and the history of its loss."""

    network: Network
    losses: list[dict[str, float]]  # each weighted term, at every step


def train(
    student: Network,
    views: Views,
    options: Distill,
    schedule: Schedule,
    teacher: TeacherOutputs | None,
    device: torch.device,
    step: Step,
) -> Trained:
    """Train a copy of the student on the schedule, and return it.

    `step` is this training's entry in the cache. A checkpoint is saved there now and then, and an
    interrupted training resumes from it.
    """
    if min(options.batch, len(views)) < 2 * (processes := distributed.world_size()):
        raise InputError(f"Raise the batch to 2 images or more for each of {processes} processes.")
    saved = step.resumed()
    distributed.broadcast((student, options, teacher, device.type, saved))
    losses: list[dict[str, float]] = saved["losses"] if saved else []
    if saved:
        schedule.steps, schedule.taken = saved["steps"], len(losses)
    progress.trained(*losses)
    learner, steps = _prepare_training(student, views, options, teacher, device, saved)

    def state() -> dict[str, Any]:
        tensors = {"learner": learner.snapshot(), "random": torch.get_rng_state()}
        return {**tensors, "steps": schedule.steps, "losses": losses}

    with progress.task("Distilling" if teacher else "Training") as update:
        for terms in steps(iter(schedule)):
            losses.append(terms)
            progress.trained(terms)
            update(len(losses) / schedule.steps)
            step.save_if_due(state)
    return Trained(replace(student, module=learner.finished(), trained=True), losses)


def train_as_worker(views: Views) -> Any:
    """Join each training that rank 0 starts, and return the result that it broadcasts at the end.

    This runs in every process of a `torchrun` except rank 0.
    """
    while isinstance(order := distributed.broadcast(), tuple):
        student, options, teacher, kind, saved = order
        device = torch.device(kind)
        if teacher:
            teacher.attach(views, device)
        _, steps = _prepare_training(student, views, options, teacher, device, saved)
        for _ in steps(iter(())):
            pass
    return order


def _prepare_training(
    student: Network,
    views: Views,
    options: Distill,
    teacher: TeacherOutputs | None,
    device: torch.device,
    saved: Any,
) -> tuple[Learner, Any]:
    """Return the learner, and a generator function that takes steps and yields their losses.

    Rank 0 passes that function its learning rates. The other processes receive them by broadcast.
    A batch is an array of view numbers, and view `n` shows image `n % len(views)`. `saved` is the
    checkpoint to resume from, if there is one.
    """
    labels = torch.from_numpy(student.task.targets(views.split))
    # Each round of pruning and training samples other batches.
    seed = views.seed + 2**32 * len(student.plans)
    served, members = (teacher.served, teacher.members) if teacher else (None, None)
    stream = batches(len(views), served, options.batch, seed, members)
    torch.manual_seed(seed + distributed.rank())

    def own(numbers: np.ndarray) -> np.ndarray:
        return numbers[distributed.rank() :: distributed.world_size()]

    def render(numbers: np.ndarray) -> tuple[np.ndarray, Tensor]:
        return numbers, student.render(views, own(numbers))

    def batch(numbers: np.ndarray, images: Tensor) -> Batch:
        truth = labels[own(numbers) % len(views)].to(device)
        outputs = teacher.for_batch(numbers, device) if teacher else None
        return Batch(images.to(device), truth, outputs)

    learner = Learner(student, views, options, batch(*render(next(stream))))
    taken = len(saved["losses"]) if saved else 0
    if saved:
        learner.restore(saved["learner"])
        torch.set_rng_state(saved["random"])

    def steps(rates: Iterator[float]) -> Iterator[dict[str, float]]:
        compute_losses = distributed.synchronised(learner)
        # A CPU has no core to spare for the next batches; a GPU would wait for them.
        rendered = (map if device.type == "cpu" else ahead)(render, islice(stream, taken, None))
        for number, parts in enumerate(rendered, taken + 1):
            if (rate := distributed.broadcast(next(rates, None))) is None:
                return
            if not learner.improve(terms := compute_losses(batch(*parts)), rate):
                raise StageError(
                    f"Training diverged at step {number}. Lower the learning_rate, or the weights "
                    "of the loss."
                )
            yield dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))

    return learner, steps
