"""The quantize stage: make each form of the model, measure them, keep the best."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compress import progress
from compress.data.splits import Split
from compress.errors import StageError
from compress.export.runtime import BATCH, Classifier, open_session, softmax
from compress.quantize.observe import Feed
from compress.quantize.static import quantize_static
from compress.quantize.weights import quantize_weights
from compress.recipe import Precision
from compress.report.accuracy import compare
from compress.report.schema import Form
from compress.targets.cpu import Cpu

TOLERANCE = 0.5  # points that a form may lose to float32
SPEED_TIE = 1.03


@dataclass(frozen=True)
class Variant:
    """One form of a model, measured."""

    model: bytes
    logits: np.ndarray  # on val
    form: Form


def make_variants(
    float_model: bytes,
    calibration: Sequence[Path],
    val: Split,
    target: Cpu,
    precisions: Sequence[Precision],
) -> list[Variant]:
    """`accurate` is judged against the first of `precisions`."""
    models: dict[Precision, bytes] = {}
    for precision in precisions:
        try:
            open_session(model := convert(float_model, precision, calibration))
            models[precision] = model
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            if len(precisions) == 1:
                raise StageError(f"This model cannot run in {precision}: {error}") from error
            progress.note(f"This model cannot run in {precision}: {error}")

    # Once it is loaded, int8-weights is the float graph. A second timing would only add noise.
    graphs = {name: model if name == "int8" else float_model for name, model in models.items()}
    timed = list(dict.fromkeys(graphs.values()))
    latencies = dict(zip(timed, target.measure(timed), strict=True))

    targets = val.targets(Classifier(float_model).labels)
    variants: list[Variant] = []
    for name, model in models.items():
        logits = Classifier(model).logits(val.files, f"Scoring {name} on val")
        baseline = variants[0].logits if variants else logits
        right, was_right = (values.argmax(1) == targets for values in (logits, baseline))
        expected, was_expected = (_expected_top1(values, targets) for values in (logits, baseline))
        form = Form(
            precision=name,
            val_top1=100 * right.mean(),
            val_expected_top1=expected,
            latency_ms=latencies[graphs[name]].p50,
            size_mb=len(model) / 1e6,
            accurate=max(was_expected - expected, compare(was_right, right).low) <= TOLERANCE,
        )
        variants.append(Variant(model, logits, form))
    return variants


def choose(
    variants: Sequence[Variant], fits: Callable[[Form], bool] = lambda form: True
) -> Variant:
    """The fastest that keeps its accuracy; if it can, one that `fits` the budget."""
    accurate = [variant for variant in variants if variant.form.accurate]
    return fastest([variant for variant in accurate if fits(variant.form)] or accurate)


def fastest(variants: Sequence[Variant]) -> Variant:
    """Of those within 3% of the best speed, the smallest."""
    limit = SPEED_TIE * min(variant.form.latency_ms for variant in variants)
    return min((v for v in variants if v.form.latency_ms <= limit), key=lambda v: v.form.size_mb)


def convert(float_model: bytes, precision: Precision, calibration: Sequence[Path]) -> bytes:
    if precision == "float32":
        return float_model
    if precision == "int8-weights":
        return quantize_weights(float_model)
    reader = Classifier(float_model)

    def feeds() -> Iterator[Feed]:
        for start in range(0, len(calibration), BATCH):
            yield reader.feed(reader.preprocess.read(calibration[start : start + BATCH]))

    with progress.task("Calibrating"):
        return quantize_static(float_model, feeds)


def _expected_top1(logits: np.ndarray, targets: np.ndarray) -> float:
    """The probability of the true class moves smoothly, where top-1 jumps with each close call."""
    return 100 * float(softmax(logits)[np.arange(len(targets)), targets].mean())
