"""What a run starts from, and what its stages leave behind for the report."""

from dataclasses import replace
from typing import Any

import numpy as np

from compress import progress
from compress.clock import Clock
from compress.data.splits import UNLABELLED, Data, Split
from compress.distill.augmentation import checked_augment
from compress.distill.device import CPU, choose_device
from compress.distill.stage import prepare_teacher
from compress.distill.teacher import Teacher
from compress.errors import InputError
from compress.export.stage import Exported
from compress.networks.contract import Contract
from compress.networks.network import Network
from compress.networks.settle import open_parts
from compress.networks.students import load_student
from compress.networks.teachers import check_guesses, guessed, load_teacher
from compress.pipeline.finishing import Finishing
from compress.pipeline.job import training_views
from compress.quantize.forms import CHECK_IMAGES
from compress.quantize.stage import Quantizer, Variant
from compress.recipe import DEFAULT_MAX_DROP, DEFAULT_MIN_AGREEMENT, Augment, Distill, Recipe
from compress.report.judge import announce_too_few_images
from compress.report.schema import Candidate, Form
from compress.search.latency import slowness
from compress.shrink.head_fit import probe_count
from compress.targets.target import Target

MOST_VAL_IMAGES = 2000
VAL_SHARE = 0.08  # In a search, a slow teacher answers only part of `val`.
# The teacher's share of the time for test: the least, and the most that it takes to see enough.
TEST_SHARES, ENOUGH_TEST_IMAGES, FEWEST_TEST_IMAGES = (0.12, 0.2), 1000, 300
SCORING_SECONDS = 6  # for one form on val


class RunState:
    def __init__(self, recipe: Recipe, data: Data, clock: Clock, target: Target) -> None:
        self.recipe = _with_budget(recipe, data)  # Each choice is written into it as it is made.
        announce_too_few_images(self.recipe, data.test)
        self.data = data
        self.clock = clock
        self.labelled = bool(data.test.classes) and recipe.min_agreement is None
        self.teacher = load_teacher(recipe, data)
        if not (self.teacher.members or recipe.trust_teacher):  # A replay then needs no trial.
            settled = Contract.of(self.teacher).model_dump(
                mode="json", include={*open_parts(self.teacher)}
            )
            self.chose(**settled)
        self.tutor = _load_assistant(recipe, self.teacher) or self.teacher  # It gives the targets.
        self.device = choose_device(recipe.device, self.tutor) if recipe.distill else CPU
        augment = recipe.distill.augment if recipe.distill else Augment()
        if recipe.distill:
            augment = checked_augment(self.teacher, data.train, augment, recipe.seed)
            self.chose(distill=recipe.distill.model_copy(update={"augment": augment}))
        self.views = training_views(
            recipe, data, self.teacher.preprocess, augment, bool(recipe.distill)
        )
        self.chose(train_images=data.sampled)
        self.val = data.val.sample(MOST_VAL_IMAGES)
        self.target = target
        self.finishing = Finishing(self.val.files, recipe.input, tested=not self.labelled)

        self.files: dict[str, Exported] = {}  # by stage, the teacher first
        self.start: Network | None = None  # the student before any cut
        self.forms: list[Form] = []
        self.losses: list[dict[str, float]] = []
        self.candidates: list[Candidate] = []

    def _sample_val(self, affordable: float) -> Split:
        """Its first images are the same however many there is time for."""
        return self.data.val.sample(round(np.clip(affordable, CHECK_IMAGES, MOST_VAL_IMAGES)))

    def chose(self, **choices: Any) -> None:
        self.recipe = self.recipe.model_copy(update=choices)

    def export(self, stage: str, network: Network) -> None:
        self.files[stage] = self.finishing.export(network, stage)

    def export_teacher(self) -> None:
        """Its file then gives the pace of what follows, and any labels that are wanted."""
        self.export("teacher", self.teacher)
        self.target.try_out(self.files["teacher"].model)
        self.finishing.slowness = slowness(self.target)
        self._limit_held_out()
        self._guess_labels()

    def _limit_held_out(self) -> None:
        if self.recipe.searches:
            self.val = self._sample_val(VAL_SHARE * self.clock.left / self.finishing.paces[0])
        shares = np.multiply(TEST_SHARES, self.clock.seconds / self.finishing.paces[0])
        affordable = round(max(FEWEST_TEST_IMAGES, np.clip(ENOUGH_TEST_IMAGES, *shares)))
        if self.recipe.is_timed and affordable < len(self.data.test):
            progress.note(
                f"There was time to test on {affordable:,} of the {len(self.data.test):,} images."
            )
            self.data = replace(
                self.data, test=self.data.test.draw(affordable, self.recipe.is_balanced)
            )

    def _guess_labels(self) -> None:
        """The teacher's answers stand in for labels that are missing, or that do not count."""
        model, data = self.files["teacher"].model, self.data
        probed = self.views.split.take(range(probe_count(self.teacher, self.views)))
        if UNLABELLED in probed.names:
            guesses = guessed(model, probed).names
            names = [name or guess for name, guess in zip(probed.names, guesses, strict=True)]
            self.views.probed = replace(probed, names=names)
        if not self.labelled:
            self.val = guessed(model, self.val)
            self.data = replace(data, val=self.val, test=guessed(model, data.test))
            check_guesses(self.val.names + self.data.test.names)

    def prepare_teacher(self, options: Distill, clock: Clock) -> Teacher | None:
        scratch = self.recipe.scratch
        return prepare_teacher(self.tutor, self.views, options, clock, scratch, self.device)

    def note_teaching(self, teacher: Teacher | None) -> None:
        """What a reader must know of how the student that ships was taught."""
        if teacher and self.recipe.assistant:
            progress.note(f"{self.recipe.assistant} taught the student in the teacher's place.")
        if teacher and 0 < teacher.views_an_image < 1:
            seen, images = teacher.cached, len(self.views)
            progress.note(f"The student saw only {seen:,} of the {images:,} training images.")

    def quantize(self) -> None:
        """Choose a precision for the latest file."""
        affordable = SCORING_SECONDS / self.finishing.paces[-1]
        val = self._sample_val(affordable)
        quantizer = Quantizer(self.latest, self.views, val, self.target, self.recipe)
        variants = quantizer.variants()
        self.ship(quantizer, quantizer.choose(variants), variants)

    def ship(self, quantizer: Quantizer, best: Variant, among: list[Variant]) -> None:
        """End with this form of the latest file, unless training makes a better one."""
        reserve = self.finishing.seconds_to_report(len(quantizer.val), len(self.data.test))
        if mended := quantizer.mended(among, self.clock.part(reserve=reserve)):
            best, among = mended, [*among, mended]
        form = best.form
        if not (form.accurate or self.candidates):
            progress.note(
                f"{form.precision} is expected to lose {form.val_drop:.1f} points to float32. "
                "A lower --integer-share, or --precision auto, would lose less."
            )
        if self.recipe.precision == "int8" != form.precision:
            progress.note(
                f"For accuracy, {len(form.float_layers)} layers stay in float. "
                "--integer-share 1 leaves none."
            )
        share = {"mixed": self.recipe.least_integer_share, "int8": 1}.get(form.precision)
        self.chose(precision=form.precision, qat_steps=form.qat_steps, integer_share=share)
        self.forms = [each.form.model_copy(update={"chosen": each is best}) for each in among]
        self.files["quantized"] = replace(self.latest, model=best.model, precision=form.precision)

    @property
    def latest(self) -> Exported:
        return list(self.files.values())[-1]

    def seconds_to_finish(self) -> float:
        return self.finishing.seconds_to_publish(self.recipe, len(self.val), len(self.data.test))


def _with_budget(recipe: Recipe, data: Data) -> Recipe:
    """With the default budget of a search, once it is known to suit the data."""
    loss = recipe.distill and recipe.distill.loss
    if loss and not (data.train.classes or loss.kd or loss.logits):
        raise InputError("The training images have no labels, so give distill.loss.kd a weight.")
    if recipe.max_drop is not None and not data.test.classes:
        raise InputError(
            "The images have no labels to measure a drop against. Give --min-agreement, the "
            "percent of them on which the student must agree with the teacher."
        )
    if recipe.has_budget or not recipe.searches:
        return recipe
    if data.test.classes:
        return recipe.model_copy(update={"max_drop": DEFAULT_MAX_DROP})
    return recipe.model_copy(update={"min_agreement": DEFAULT_MIN_AGREEMENT})


def _load_assistant(recipe: Recipe, teacher: Network) -> Network | None:
    if not recipe.assistant:
        return None
    assistant = load_student(recipe.assistant, teacher)
    if not assistant.can_answer:
        raise InputError(
            f"The assistant {recipe.assistant} does not know the teacher's classes. Name one that "
            "does, such as a folder that teach or run wrote, or leave assistant out."
        )
    return assistant
