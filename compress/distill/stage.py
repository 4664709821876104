"""The distill stage: cache the teacher, then train for the steps or the time given."""

import math
from pathlib import Path

from compress import progress
from compress.clock import Clock
from compress.data.views import Views
from compress.distill.features import pair_layers
from compress.distill.loop import Trained, train
from compress.distill.schedule import Schedule
from compress.distill.teacher import Teacher
from compress.distill.warm_start import recentre_norms
from compress.networks.network import Network
from compress.recipe import Distill

TEACHER_SHARE = 1 / 3
MOST_VIEWS = 8  # an image
FEW_STEPS = 100
MOST_EPOCHS = 200  # Little data needs less than the whole time.


def distill(
    teacher: Network | None,
    student: Network,
    views: Views,
    options: Distill,
    clock: Clock,
    scratch: Path | None = None,
) -> tuple[Trained, Distill]:
    """The trained student, and explicit options that train it again. `teach` has no teacher."""
    batch = min(options.batch, len(views))
    steps = options.steps or math.ceil((options.epochs or MOST_EPOCHS) * len(views) / batch)
    if options.steps or options.epochs:
        clock = Clock()

    source, layers = None, []
    if teacher and options.loss.model_dump(exclude={"labels"}, exclude_defaults=True):
        pairs = pair_layers(teacher, student, options)
        layers = pairs.student
        pooled = not (options.loss.sp or options.loss.feature_maps)
        source = Teacher(teacher, views, pairs.teacher, pooled)
        if options.views is None:
            wanted = min(MOST_VIEWS * len(views), steps * batch)
            source.cache(wanted, clock.part(TEACHER_SHARE), scratch)
        elif options.views:
            source.cache(max(2, round(options.views * len(views))), Clock(), scratch)

    if student.trained:  # A random network's function is not worth keeping.
        student = recentre_norms(student, views)
    trained = train(student, views, options, Schedule(steps, clock.part()), source, layers)
    seen = min(len(trained.losses) * batch, source.cached or len(views) if source else len(views))
    if seen + batch <= len(views):
        progress.note(f"The student saw {seen:,} of the {len(views):,} training images.")
    if len(trained.losses) < min(steps, FEW_STEPS):
        progress.note(f"There was time for only {len(trained.losses)} steps. Give more --time.")
    cached = source.cached / len(views) if source else 0
    explicit = {"steps": len(trained.losses), "epochs": None, "views": cached}
    return trained, options.model_copy(update=explicit)
