"""The quantize stage: make each form of the model, measure them, keep the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compress import progress
from compress.clock import Clock
from compress.data.splits import Split
from compress.data.views import Views
from compress.distill import team
from compress.errors import InputError, StageError
from compress.export.editing import Graph
from compress.export.pixels import taking_floats
from compress.export.runtime import Classifier, open_session, softmax
from compress.export.stage import Exported
from compress.quantize.finetune import fine_tune
from compress.quantize.forms import Converted, Converter, expected_drop
from compress.quantize.kernels import operator_counts
from compress.recipe import Precision, Recipe
from compress.report.accuracy import compare
from compress.report.schema import Form
from compress.targets.target import Target, timed

SPEED_TIE = 1.03
FEWEST_QAT_SECONDS = 20


@dataclass(frozen=True)
class Variant:
    """One form of a model, measured."""

    model: bytes
    logits: np.ndarray  # on val
    exact: np.ndarray  # those of the float model
    form: Form


@dataclass
class Quantizer:
    file: Exported
    views: Views
    val: Split
    target: Target
    recipe: Recipe

    def variants(self) -> list[Variant]:
        wanted = self.recipe.precisions
        made = self._made([each for each in wanted if each != "int8-weights"])
        mixed = made.get("mixed")
        if mixed and len(made) > 1 and (not mixed.integer_share or mixed == made.get("int8")):
            del made["mixed"]  # At either end it is another form's twin.
        models = list(dict.fromkeys([self.file.model, *(each.model for each in made.values())]))
        ms = {m: each.p50 for m, each in zip(models, timed(self.target, models), strict=True)}
        variants = [self._scored(name, each, ms[each.model]) for name, each in made.items()]

        # Once it is loaded, int8-weights is the float graph: it has that timing, and is not worth
        # making if a faster form will do. A search judges by its own rule, and so needs them all.
        float_ms = ms[self.file.model]
        good = (each.form for each in variants if each.form.accurate and self.fits(each.form))
        beaten = any(SPEED_TIE * form.latency_ms < float_ms for form in good)
        if "int8-weights" in wanted and (self.recipe.searches or not beaten):
            for name, each in self._made(["int8-weights"]).items():
                variants.insert(1, self._scored(name, each, float_ms))
        return variants

    def mended(self, variants: list[Variant], clock: Clock) -> Variant | None:
        """If only an inaccurate integer form can meet the request, that form after training."""
        steps = self.recipe.qat_steps
        wanted = [each for each in variants if self.fits(each.form)] or variants
        integer = [each for each in wanted if each.form.integer_share]
        if not integer or steps == 0:
            return None
        met = any(each.form.accurate for each in wanted)
        if not steps and (met or clock.left < FEWEST_QAT_SECONDS):
            return None
        before = min(integer, key=lambda each: each.form.val_drop)
        graph, form = taking_floats(Graph.read(before.model)), before.form
        try:
            graph, taken = fine_tune(graph, self.file.network, self.views, steps, clock)
        except StageError as error:
            if steps or team.size() > 1:
                raise
            progress.note(f"The {form.precision} form could not be trained: {error}")
            return None
        converted = Converted(self._converter.as_file(graph), form.integer_share, form.float_layers)
        after = self._scored(form.precision, converted, form.latency_ms, taken)
        if steps or after.form.val_drop < min(each.form.val_drop for each in wanted):
            return after
        progress.note(f"Training the {form.precision} form did not help, and was undone.")
        return None

    def fits(self, form: Form) -> bool:
        limits = (form.size_mb, self.recipe.size), (form.latency_ms, self.recipe.latency)
        return all(value <= (limit or math.inf) for value, limit in limits)

    def choose(self, variants: Sequence[Variant]) -> Variant:
        """The fastest that keeps its accuracy; if limits rule those out, the most accurate."""
        accurate = [each for each in variants if each.form.accurate]
        fitting = [each for each in variants if self.fits(each.form)]
        if both := [each for each in fitting if each.form.accurate]:
            asked = [each for each in both if each.form.precision == self.recipe.precision]
            return fastest(asked or both)
        if accurate and not fitting:
            return fastest(accurate)
        return min(fitting or variants, key=lambda each: each.form.val_drop)

    @cached_property
    def _converter(self) -> Converter:
        recipe = self.recipe
        images = self.views.split.files[: recipe.calibration_images], self.val.files
        limits = recipe.quantization_budget, recipe.least_integer_share
        return Converter(self.file.model, *images, *limits)

    def _made(self, precisions: list[Precision]) -> dict[Precision, Converted]:
        made = {}
        for precision in precisions:
            try:
                with progress.task(f"Quantizing: {precision}"):
                    open_session((converted := self._converter.convert(precision)).model)
                made[precision] = converted
            except (InputError, OSError):
                raise
            except Exception as error:  # ONNX Runtime's errors share no narrower base.
                problem = f"This model cannot run in {precision}: {error}"
                if self.recipe.precision != "auto":
                    raise StageError(problem) from error
                progress.note(problem)
        return made

    def _scored(
        self, precision: Precision, converted: Converted, ms: float, qat_steps: int = 0
    ) -> Variant:
        model = converted.model
        logits = original = self._converter.original
        if precision != "float32":
            logits = Classifier(model).logits(self.val.files, f"Scoring {precision} on val")
        targets, guesses = self.val.targets(self.file.network.labels), logits.argmax(1)
        agreement = 100 * np.mean(guesses == original.argmax(1))
        # Divergence says little of a model whose outputs are no logits; its top-1 still speaks.
        lost = compare(original.argmax(1) == targets, guesses == targets).low
        kept = lost <= self.recipe.quantization_budget and agreement >= self.recipe.least_agreement
        form = Form(
            precision=precision,
            val_top1=100 * np.mean(guesses == targets),
            val_expected_top1=100 * softmax(logits)[np.arange(len(targets)), targets].mean(),
            val_agreement=agreement,
            val_drop=(drop := expected_drop(logits, original)),
            latency_ms=ms,
            size_mb=len(model) / 1e6,
            accurate=kept and drop <= self._converter.allowed,
            integer_share=converted.integer_share,
            float_layers=converted.float_layers,
            operators=operator_counts(model) if converted.integer_share else {},
            qat_steps=qat_steps,
        )
        return Variant(model, logits, original, form)


def fastest(variants: Sequence[Variant]) -> Variant:
    """Of those within 3% of the best speed, the smallest."""
    limit = SPEED_TIE * min(variant.form.latency_ms for variant in variants)
    return min((v for v in variants if v.form.latency_ms <= limit), key=lambda v: v.form.size_mb)
