"""`teach`: train a teacher on labels alone, for users who have none."""

from functools import partial
from typing import Any, Literal

from pydantic import BaseModel

from compress import progress
from compress.clock import Clock
from compress.data.splits import Data, Split
from compress.data.views import Views
from compress.distill.augmentation import checked_augment, unchecked
from compress.distill.device import choose_device
from compress.distill.probe import fit_probe
from compress.distill.stage import distill
from compress.errors import InputError, as_text
from compress.export.runtime import Classifier
from compress.networks.load import load
from compress.networks.network import Network
from compress.networks.saved import network_files
from compress.networks.students import trainable, with_labels
from compress.pipeline.finishing import Finishing
from compress.pipeline.folder import write_run
from compress.pipeline.job import perform, training_views
from compress.pipeline.objects import Objects
from compress.pipeline.validation import validate
from compress.recipe import Augment, Distill, Lesson
from compress.report.privacy import Redactor
from compress.shrink.head_fit import fit_head

# From scratch a network needs long strides; published weights would be ruined by them.
SCRATCH_RATE, FINE_TUNING_RATE = 5e-3, 5e-4


class Taught(BaseModel):
    format: Literal[2] = 2
    out: str
    val_images: int
    val_top1: float
    steps: int
    learning_rate: float
    augment: Augment
    notes: list[str]
    seconds: float


def teach(**options: Any) -> Taught:
    """Write a folder that `run` takes as its teacher. `options` are those of `Lesson`."""
    objects = Objects()
    lesson = validate(Lesson, objects.named(options))
    return perform(lesson, objects, partial(_teach, lesson))


def _teach(lesson: Lesson, data: Data, clock: Clock) -> Taught:
    if not data.train.classes:
        raise InputError("`teach` needs labels. Put the images in one folder a class.")
    network = trainable(load(lesson.model, lesson, lesson.pretrained))
    device = choose_device(lesson.device, network)
    network = with_labels(network, data.classes)
    if network.blank_head:  # It is fitted on plain views, whatever the augmentation.
        plain = Views(data.train, network.preprocess, Augment(), lesson.seed, lesson.scratch)
        network = fit_head(network, plain)
    augment = _checked_augment(lesson, network, data.train)
    views = training_views(lesson, data, network.preprocess, augment)

    # A network that cannot be exported is no use to `run`, so find that out first.
    finishing = Finishing(data.val.files, "float")
    finishing.export(network, "untrained")
    budget = clock.part(reserve=finishing.seconds_to_score(len(data.val)))

    rate = FINE_TUNING_RATE if network.trained else SCRATCH_RATE
    stated = lesson.train.model_dump(exclude_unset=True) | {"augment": augment}
    training = Distill.model_validate({"learning_rate": rate, "loss": {"labels": 1}, **stated})
    result, _ = distill(None, network, views, training, budget, device)

    model = finishing.export(result.network, "teacher").model
    taught = Taught(
        out=as_text(lesson.out),
        val_images=len(data.val),
        val_top1=100 * Classifier(model).right(data.val, "Scoring on val").mean(),
        steps=len(result.losses),
        learning_rate=training.learning_rate,
        augment=augment,
        notes=list(map(progress.printable, progress.notes())),
        seconds=clock.elapsed,
    )
    files = {"model.onnx": model, **network_files(result.network)}
    public = taught.model_copy(update=Redactor(lesson).shared_fields(taught.out, taught.notes))
    write_run(lesson.out, files, public.model_dump_json(indent=2))
    return taught


def _checked_augment(lesson: Lesson, network: Network, train: Split) -> Augment:
    """Return the lesson's augmentation, without the flip or crop that contradicts the labels."""
    augment = lesson.train.augment
    if network.trained:  # Its features tell apart what a small network cannot.
        augment = checked_augment(network, train, augment, lesson.seed, is_probe=True)
    if unchecked(augment):  # Published weights have learnt to ignore flips and crops.
        probe = fit_probe(train, network.preprocess, lesson.seed)
        augment = checked_augment(probe, train, augment, lesson.seed, is_probe=True)
    return augment
