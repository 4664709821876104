"""`teach`: train a teacher on labels alone, for users who have none."""

from functools import partial
from typing import Any, Literal

from pydantic import BaseModel

from compress.commands.folder import write_run
from compress.commands.job import do_job, training_views
from compress.commands.objects import Objects
from compress.commands.reserve import timed_export
from compress.config.checking import validate
from compress.config.recipe import TeachOptions
from compress.config.stages import Augment, Distill
from compress.data.splits import Data, Split
from compress.data.views import Views
from compress.distill.augmentation import checked_augment, unchecked
from compress.distill.device import choose_device
from compress.distill.probe import fit_probe
from compress.distill.stage import distill
from compress.errors import InputError, as_text
from compress.export.classifier import Classifier
from compress.export.stage import export_checked
from compress.networks.loading.load import load
from compress.networks.loading.saved import network_files
from compress.networks.network import Network
from compress.networks.students import trainable, with_labels
from compress.report.privacy import Redactor
from compress.runtime import progress
from compress.runtime.clock import Clock
from compress.shrink.head_fit import fit_head

# Training from scratch needs a high rate, which would ruin pretrained weights.
SCRATCH_RATE, FINE_TUNING_RATE = 5e-3, 5e-4


class TeachResult(BaseModel):
    """The summary of a teacher's training, which is also saved as report.json."""

    format: Literal[2] = 2
    out: str
    val_images: int
    val_top1: float
    steps: int
    learning_rate: float
    augment: Augment
    notes: list[str]
    seconds: float


def teach(**options: Any) -> TeachResult:
    """Write a folder that `run` takes as its teacher. `options` are those of `TeachOptions`."""
    objects = Objects()
    checked = validate(TeachOptions, objects.named(options))
    return do_job(checked, objects, partial(_teach, checked), steps=4)


def _teach(options: TeachOptions, data: Data, clock: Clock) -> TeachResult:
    if not data.train.classes:
        raise InputError("`teach` needs labels. Put the images in one folder a class.")
    progress.step("Preparing the network", clock)
    network = trainable(load(options.model, options, options.pretrained))
    device = choose_device(options.device, network)
    network = with_labels(network, data.classes)
    if network.unfitted_head:  # It is fitted on plain views, whatever the augmentation.
        plain = Views(data.train, network.preprocess, Augment(), options.seed, options.scratch)
        network = fit_head(network, plain)
    augment = _checked_augment(options, network, data.train)
    views = training_views(options, data, network.preprocess, augment)

    # A network that cannot be exported is no use to `run`, so find that out first.
    untrained = timed_export(network, "float", data.val.files, "untrained")
    reserve = untrained.export_seconds + len(data.val) * untrained.seconds_per_image
    budget = clock.part(reserve=reserve)

    rate = FINE_TUNING_RATE if network.trained else SCRATCH_RATE
    stated = options.train.model_dump(exclude_unset=True) | {"augment": augment}
    training = Distill.model_validate({"learning_rate": rate, "loss": {"labels": 1}, **stated})
    progress.step("Training", clock)
    result, _ = distill(None, network, views, training, budget, device)

    progress.step("Scoring", clock)
    model = export_checked(result.network, "float", data.val.files, "teacher").model
    taught = TeachResult(
        out=as_text(options.out),
        val_images=len(data.val),
        val_top1=100 * Classifier(model).right(data.val, "Scoring on val").mean(),
        steps=len(result.losses),
        learning_rate=training.learning_rate,
        augment=augment,
        notes=list(map(progress.printable, progress.notes())),
        seconds=clock.elapsed,
    )
    files = {"model.onnx": model, **network_files(result.network)}
    public = taught.model_copy(update=Redactor(options).shared_fields(taught.out, taught.notes))
    write_run(options.out, files, public.model_dump_json(indent=2))
    return taught


def _checked_augment(options: TeachOptions, network: Network, train: Split) -> Augment:
    """Return the training augmentation, without the flip or crop that contradicts the labels."""
    augment = options.train.augment
    if network.trained:  # Its features tell apart what a small network cannot.
        augment = checked_augment(network, train, augment, options.seed, is_probe=True)
    if unchecked(augment):  # Published weights have learnt to ignore flips and crops.
        probe = fit_probe(train, network.preprocess, options.seed)
        augment = checked_augment(probe, train, augment, options.seed, is_probe=True)
    return augment
