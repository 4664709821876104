"""The quantize stage: convert the model to each precision, measure each, and choose one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compress.config.fields import Precision
from compress.data.splits import Split
from compress.data.views import Views
from compress.errors import InputError, StageError
from compress.export.classifier import Classifier
from compress.export.stage import Exported
from compress.graph.editing import Graph
from compress.graph.pixels import taking_floats
from compress.graph.session import open_session
from compress.quantize.converter import Converted, Converter, check_images
from compress.quantize.finetune import fine_tune
from compress.quantize.kernels import operator_counts
from compress.quantize.options import QuantizeOptions
from compress.quantize.result import PrecisionResult, QuantizedModel
from compress.runtime import distributed, progress
from compress.runtime.clock import Clock
from compress.targets.target import Target, timed
from compress.tasks.metrics import compare

SPEED_TIE = 1.03
FEWEST_QAT_SECONDS = 20


@dataclass(frozen=True)
class Quantizer:
    """Makes, measures and compares the precisions of one exported model."""

    file: Exported
    views: Views
    val: Split
    target: Target
    options: QuantizeOptions

    def models(self, keep_all: bool = False) -> list[QuantizedModel]:
        """Make, time and score each precision. Unless `keep_all`, skip one that cannot win.

        `int8-weights` loads as the float graph, so it takes that timing. It cannot win if a faster
        precision is accurate and fits the limits.
        """
        wanted = self.options.precisions
        made = self._made([each for each in wanted if each != "int8-weights"])
        mixed = made.get("mixed")
        if mixed and len(made) > 1 and (not mixed.integer_share or mixed == made.get("int8")):
            del made["mixed"]  # It is the same as float32 or as int8.
        files = list(dict.fromkeys([self.file.model, *(each.model for each in made.values())]))
        ms = {m: each.p50 for m, each in zip(files, timed(self.target, files), strict=True)}
        models = [self._scored(name, each, ms[each.model]) for name, each in made.items()]

        float_ms = ms[self.file.model]
        good = (each.result for each in models if each.result.accurate and self.fits(each.result))
        beaten = any(SPEED_TIE * result.latency_ms < float_ms for result in good)
        if "int8-weights" in wanted and (keep_all or not beaten):
            for name, each in self._made(["int8-weights"]).items():
                models.insert(1, self._scored(name, each, float_ms))
        return models

    def fine_tuned(self, models: list[QuantizedModel], clock: Clock) -> QuantizedModel | None:
        """Return the best integer model after quantization-aware training, or None.

        Training runs if `qat_steps` asks for it, or if no accurate model fits the limits and there
        is time. In the second case its result is returned only if it helps.
        """
        steps = self.options.qat_steps
        wanted = [each for each in models if self.fits(each.result)] or models
        integer = [each for each in wanted if each.result.integer_share]
        if not integer or steps == 0:
            return None
        met = any(each.result.accurate for each in wanted)
        if not steps and (met or clock.left < FEWEST_QAT_SECONDS):
            return None
        before = min(integer, key=lambda each: each.result.val_drop)
        graph, result = taking_floats(Graph.read(before.model)), before.result
        try:
            graph, taken = fine_tune(graph, self.file.network, self.views, steps, clock)
        except StageError as error:
            if steps or distributed.world_size() > 1:
                raise
            progress.note(f"The {result.precision} model could not be trained: {error}")
            return None
        model = self._converter.as_file(graph)
        converted = Converted(model, result.integer_share, result.float_layers)
        after = self._scored(result.precision, converted, result.latency_ms, taken)
        if steps or after.result.val_drop < min(each.result.val_drop for each in wanted):
            return after
        progress.note(f"Training the {result.precision} model did not help, and was undone.")
        return None

    def fits(self, result: PrecisionResult) -> bool:
        """Return whether the model is within the size and latency limits."""
        limits = (result.size_mb, self.options.size), (result.latency_ms, self.options.latency)
        return all(value <= (limit or math.inf) for value, limit in limits)

    def choose(
        self,
        models: Sequence[QuantizedModel],
        is_accurate: Callable[[QuantizedModel], bool] = lambda each: each.result.accurate,
    ) -> QuantizedModel:
        """Return the fastest accurate model. If the limits rule those out, the most accurate."""
        accurate = list(filter(is_accurate, models))
        fitting = [each for each in models if self.fits(each.result)]
        if both := list(filter(is_accurate, fitting)):
            asked = [each for each in both if each.result.precision == self.options.precision]
            return _fastest(asked or both)
        if accurate and not fitting:
            return _fastest(accurate)
        return min(fitting or models, key=lambda each: each.result.val_drop)

    @cached_property
    def _converter(self) -> Converter:
        options = self.options
        images = self.views.split.files[: options.calibration_images], self.val.files
        checked = check_images(options.calibration_images)
        return Converter(self.file.model, *images, options.budget, options.integer_share, checked)

    def _made(self, precisions: list[Precision]) -> dict[Precision, Converted]:
        """Convert the model to each precision, and check that the file loads.

        A failure is only noted under `auto`. If the user named a precision, raise StageError.
        """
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
                if self.options.precision != "auto":
                    raise StageError(problem) from error
                progress.note(problem)
        return made

    def _scored(
        self, precision: Precision, converted: Converted, ms: float, qat_steps: int = 0
    ) -> QuantizedModel:
        """Score a converted model on `val`, and decide whether it is accurate enough.

        Both top-1 and the divergence must hold, since a divergence says little if the outputs are
        not logits.
        """
        model = converted.model
        logits = original = self._converter.original
        if precision != "float32":
            logits = Classifier(model).logits(self.val.files, f"Scoring {precision} on val")
        task = self.file.network.task
        targets = task.targets(self.val)
        right = task.right(logits, targets)
        agreement = 100 * task.right(logits, task.answers(original)).mean()
        lost = compare(task.right(original, targets), right).low
        top1_holds = lost <= self.options.budget and agreement >= self.options.min_agreement
        own_class = task.probabilities(logits)[np.arange(len(targets)), targets]
        result = PrecisionResult(
            precision=precision,
            val_top1=100 * right.mean(),
            val_expected_top1=100 * own_class.mean(),
            val_agreement=agreement,
            val_drop=(drop := task.expected_drop(logits, original)),
            latency_ms=ms,
            size_mb=len(model) / 1e6,
            accurate=top1_holds and drop <= self._converter.allowed,
            integer_share=converted.integer_share,
            float_layers=converted.float_layers,
            operators=operator_counts(model) if converted.integer_share else {},
            qat_steps=qat_steps,
        )
        return QuantizedModel(model, logits, result)


def _fastest(models: Sequence[QuantizedModel]) -> QuantizedModel:
    """Return the smallest model among those within 3% of the best latency."""
    limit = SPEED_TIE * min(each.result.latency_ms for each in models)
    return min((v for v in models if v.result.latency_ms <= limit), key=lambda v: v.result.size_mb)
