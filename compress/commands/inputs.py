"""Preparing everything that a run starts from, and checking it before the long work."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from compress.commands.job import training_views
from compress.commands.reserve import Reserve, TimedExport, timed_export
from compress.config.recipe import DEFAULT_MAX_DROP, DEFAULT_MIN_AGREEMENT, Recipe
from compress.config.stages import Augment
from compress.data.splits import UNLABELLED, Data, Split
from compress.data.views import Views
from compress.distill.augmentation import checked_augment
from compress.distill.device import CPU, choose_device
from compress.distill.features import feature_layers
from compress.distill.losses import Need, needs_of
from compress.errors import InputError
from compress.export.classifier import Classifier
from compress.networks.contract.parts import Contract
from compress.networks.contract.settle import open_parts
from compress.networks.network import Network
from compress.networks.students import load_assistant, starting_student
from compress.networks.teachers import check_prediction_variety, load_teacher
from compress.quantize.converter import CHECK_IMAGES
from compress.report.verdict import announce_too_few_images
from compress.runtime import progress
from compress.runtime.clock import Clock
from compress.search.latency import slowness
from compress.shrink.head_fit import probe_count
from compress.targets.target import Target

MOST_VAL_IMAGES = 2000
VAL_SHARE = 0.08  # of a search's time, for the teacher's answers on val
# The teacher's share of the time for test: the least, and the most that it takes to see enough.
TEST_SHARES, ENOUGH_TEST_IMAGES, FEWEST_TEST_IMAGES = (0.12, 0.2), 1000, 300


@dataclass(frozen=True)
class RunInputs:
    """Everything that the stages of a run read. Nothing here changes once it is prepared."""

    given: Recipe  # as the user gave it
    recipe: Recipe  # with its default budget, and all that was settled about teacher and data
    data: Data  # with only the test images that there is time for
    val: Split  # the part of val that a search scores on
    labelled: bool  # If not, the labels of val and test are the teacher's answers.
    teacher: Network
    active_teacher: Network  # It gives the training targets: the assistant, or else the teacher.
    student: Network  # before any pruning. A search chooses its own.
    views: Views
    device: torch.device
    target: Target
    clock: Clock
    reserve: Reserve

    @property
    def teacher_export(self) -> TimedExport:
        return self.reserve.teacher


def prepare(
    recipe: Recipe, data: Data, clock: Clock, target: Target, sizes: tuple[int, int] | None = None
) -> RunInputs:
    """Load, check and export the teacher, and size `val` and `test` to the time limit.

    `sizes` are the sizes that an earlier run chose, which then stay.
    """
    given = recipe
    recipe = _with_default_budget(recipe, data)
    announce_too_few_images(recipe, data.test)
    teacher = load_teacher(recipe, data)
    active_teacher = load_assistant(recipe, teacher) or teacher
    student = teacher.first_member if recipe.searches else starting_student(recipe, teacher)
    device = choose_device(recipe.device, active_teacher) if recipe.distill else CPU
    if recipe.distill and not recipe.searches:  # A wrong layer name fails here.
        feature_layers(active_teacher, "teacher", recipe.distill)
        feature_layers(student, "student", recipe.distill)
    recipe = recipe.updated(**_settled_options(recipe, teacher, data))
    augment = recipe.distill.augment if recipe.distill else Augment()
    views = training_views(recipe, data, teacher.preprocess, augment, bool(recipe.distill))

    exported = timed_export(teacher, recipe.input, val_sample(data).files, "teacher")
    target.check_can_run(exported.file.model)
    target_slowness, per_image = slowness(target), exported.seconds_per_image
    val_size, test_size = sizes or (
        VAL_SHARE * clock.left / per_image if recipe.searches else np.inf,
        _affordable_test(clock.seconds / per_image),
    )
    val = val_sample(data, val_size)
    data = replace(data, test=_test_sample(recipe, data.test, test_size))

    # The teacher's answers stand in for labels that are missing, or that do not count.
    classifier = Classifier(exported.file.model)
    probed = views.split.take(range(probe_count(teacher, views)))
    if UNLABELLED in probed.names:
        pairs = zip(probed.names, classifier.labelled(probed).names, strict=True)
        views.probed = replace(probed, names=[name or guess for name, guess in pairs])
    if not (labelled := bool(data.test.classes) and recipe.min_agreement is None):
        val = classifier.labelled(val)
        data = replace(data, val=val, test=classifier.labelled(data.test))
        check_prediction_variety(val.names + data.test.names)

    reserve = Reserve(exported, target_slowness, len(data.test), teacher_is_tested=not labelled)
    networks = teacher, active_teacher, student
    return RunInputs(
        given, recipe, data, val, labelled, *networks, views, device, target, clock, reserve
    )


def val_sample(data: Data, affordable: float = np.inf) -> Split:
    """Return about that many val images. The first ones are the same for any number."""
    return data.val.sample(round(np.clip(affordable, CHECK_IMAGES, MOST_VAL_IMAGES)))


def _affordable_test(images_in_all_the_time: float) -> int:
    """Return the number of test images that the teacher has time for."""
    least, most = np.multiply(TEST_SHARES, images_in_all_the_time)
    return round(max(FEWEST_TEST_IMAGES, np.clip(ENOUGH_TEST_IMAGES, least, most)))


def _test_sample(recipe: Recipe, test: Split, count: int) -> Split:
    """Return that many test images if the run is timed, with a note if that is not all."""
    if not recipe.is_timed or count >= len(test):
        return test
    progress.note(f"There was time to test on {count:,} of the {len(test):,} images.")
    return test.stratified(count, recipe.is_balanced)


def _settled_options(recipe: Recipe, teacher: Network, data: Data) -> dict[str, Any]:
    """Return the options that were found and not given, so that a replay need not find them."""
    options: dict[str, Any] = {"train_images": data.sampled}
    if not (teacher.members or recipe.trust_teacher):
        options |= Contract.of(teacher).model_dump(mode="json", include={*open_parts(teacher)})
    if recipe.distill:
        augment = checked_augment(teacher, data.train, recipe.distill.augment, recipe.seed)
        options["distill"] = recipe.distill.updated(augment=augment)
    return options


def _with_default_budget(recipe: Recipe, data: Data) -> Recipe:
    """Give a search its default budget. Raise InputError if the recipe needs missing labels."""
    if recipe.distill and not (data.train.classes or Need.LOGITS in needs_of(recipe.distill.loss)):
        raise InputError("The training images have no labels, so give distill.loss.kd a weight.")
    if recipe.max_drop is not None and not data.test.classes:
        raise InputError(
            "The images have no labels to measure a drop against. Give --min-agreement, the "
            "percent of them on which the student must agree with the teacher."
        )
    if recipe.has_budget or not recipe.searches:
        return recipe
    if data.test.classes:
        return recipe.updated(max_drop=DEFAULT_MAX_DROP)
    return recipe.updated(min_agreement=DEFAULT_MIN_AGREEMENT)
