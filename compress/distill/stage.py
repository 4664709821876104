"""The distill stage: cache the teacher, then train for the steps or the time given."""

import math
from pathlib import Path
from typing import Any

import torch

from compress.config.stages import Distill
from compress.data.views import Views
from compress.distill.device import CPU
from compress.distill.features import feature_layers
from compress.distill.loop import Trained, train
from compress.distill.losses import Need, needs_of
from compress.distill.norms import recentre_norms
from compress.distill.schedule import Schedule
from compress.distill.teacher_outputs import TeacherOutputs
from compress.distill.teacher_precision import faster_precision
from compress.networks.network import Network
from compress.networks.packing import pack, unpack
from compress.runtime import progress, step_cache
from compress.runtime.clock import Clock

MOST_VIEWS = 8  # for each image
# A GPU can spend a short training's whole time on choosing kernels, and then needs only seconds.
FEWEST_GPU_STEPS = 80
MOST_EPOCHS = 200  # Little data needs less than the whole time.


def prepare_teacher(
    network: Network,
    views: Views,
    options: Distill,
    clock: Clock,
    scratch: Path | None = None,
    device: torch.device = CPU,
) -> TeacherOutputs | None:
    """Return the teacher's outputs, cached as the options ask, for any number of students.

    Return None if the loss needs only labels.
    """
    if (needs := needs_of(options.loss)) == {Need.LABELS}:
        return None
    pooled = Need.FEATURE_MAPS not in needs
    layers = feature_layers(network, "teacher", options)
    precision = options.teacher_precision
    if precision == "auto":
        precision = faster_precision(network, views) if device.type == "cpu" else "float32"
    teacher = TeacherOutputs(network, views, layers, pooled, device, options.temperature, precision)
    extends = options.extra_views and pooled  # Feature maps fit only their own view.
    if options.views is None:
        wanted = min(MOST_VIEWS * len(views), _steps(options, views) * options.batch)
        enough = len(views) if extends else math.inf
        teacher.cache(wanted, clock if options.timed else Clock(), scratch, enough)
    elif options.views:
        teacher.cache(max(2, round(options.views * len(views))), Clock(), scratch)
    if extends and teacher.cached:
        teacher.extend(MOST_VIEWS)
    return teacher


def distill(
    teacher: TeacherOutputs | None,
    student: Network,
    views: Views,
    options: Distill,
    clock: Clock,
    device: torch.device = CPU,
    most_epochs: float = MOST_EPOCHS,
) -> tuple[Trained, Distill]:
    """Train the student, and return it with explicit options that repeat this training."""

    def inputs() -> list[object]:
        source = teacher and [teacher.identity, teacher.cached]
        own = options.model_dump(exclude={"views", "teacher_precision"})  # `source` has these.
        return [student.identity, views.identity, source, own, device.type, most_epochs]

    was_cached = True

    def work(step: step_cache.Step) -> tuple[dict[str, Any], list[dict[str, float]]]:
        nonlocal was_cached
        was_cached = False
        # An untrained network has no function to preserve.
        start = recentre_norms(student, views) if student.trained else student
        steps = _steps(options, views, most_epochs)
        fewest = FEWEST_GPU_STEPS * (device.type != "cpu")
        schedule = Schedule(steps, clock.part() if options.timed else Clock(), fewest)
        trained = train(start, views, options, schedule, teacher, device, step)
        return pack(trained.network, student), trained.losses

    packed, losses = step_cache.cached("training", inputs, work, options.timed)
    if was_cached:
        progress.trained(*losses)
    trained = Trained(unpack(packed, student), losses)
    return trained, as_cached(options, teacher).updated(steps=len(losses), epochs=None)


def as_cached(options: Distill, teacher: TeacherOutputs | None) -> Distill:
    """Return the options with which `prepare_teacher` makes these same outputs again."""
    if not teacher:
        return options.updated(views=0)
    return options.updated(views=teacher.views_per_image, teacher_precision=teacher.precision)


def _steps(options: Distill, views: Views, most_epochs: float = MOST_EPOCHS) -> int:
    batches = max(1, len(views) / options.batch)
    return options.steps or math.ceil((options.epochs or most_epochs) * batches)
