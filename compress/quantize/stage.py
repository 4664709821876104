"""The quantize stage: make each form of the model, measure them, keep the best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compress import progress
from compress.data.splits import Split
from compress.export.runtime import BATCH, Classifier, open_session, softmax
from compress.quantize.static import quantize_static
from compress.quantize.weights import quantize_weights
from compress.recipe import Precision
from compress.report.accuracy import compare
from compress.report.schema import Form
from compress.targets.cpu import Cpu

TOLERANCE = 0.5  # points that a form may lose to float32
SPEED_TIE = 1.03


@dataclass(frozen=True)
class Quantized:
    precision: Precision
    model: bytes
    forms: list[Form]  # those that competed


def quantize(
    float_model: bytes,
    precision: Precision | None,
    calibration: Sequence[Path],
    val: Split,
    target: Cpu,
    fits: Callable[[Form], bool] = lambda form: True,
) -> Quantized:
    """The form asked for or, with None, the best one; if it can, one that `fits` the budget."""
    if precision:
        return Quantized(precision, convert(float_model, precision, calibration), [])
    models: dict[Precision, bytes] = {
        "float32": float_model,
        "int8-weights": quantize_weights(float_model),
    }
    try:
        open_session(static := convert(float_model, "int8", calibration))
        models["int8"] = static
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        progress.note(f"ONNX Runtime cannot run this model in int8: {error}")
    forms = _measure(models, val, target)
    accurate = [form for form in forms if form.accurate]
    best = fastest([form for form in accurate if fits(form)] or accurate)
    return Quantized(best.precision, models[best.precision], forms)


def convert(float_model: bytes, precision: Precision, calibration: Sequence[Path]) -> bytes:
    if precision == "float32":
        return float_model
    if precision == "int8-weights":
        return quantize_weights(float_model)
    reader = Classifier(float_model)
    starts = progress.track(range(0, len(calibration), BATCH), "Calibrating")
    feeds = (reader.feed(reader.pixels(calibration[at : at + BATCH])) for at in starts)
    return quantize_static(float_model, feeds)


def fastest(forms: Sequence[Form]) -> Form:
    """Of the forms within 3% of the best speed, the smallest."""
    best = min(form.latency_ms for form in forms)
    return min((f for f in forms if f.latency_ms <= best * SPEED_TIE), key=lambda f: f.size_mb)


def _measure(models: dict[Precision, bytes], val: Split, target: Cpu) -> list[Form]:
    classifiers = {name: Classifier(model) for name, model in models.items()}
    targets = val.targets(classifiers["float32"].labels)
    logits = {
        name: c.logits(val.files, f"Scoring {name} on val") for name, c in classifiers.items()
    }
    right = {name: values.argmax(1) == targets for name, values in logits.items()}
    # The probability of the true class moves smoothly, where top-1 jumps with each close call.
    expected = {
        name: 100 * float(softmax(values)[np.arange(len(val)), targets].mean())
        for name, values in logits.items()
    }
    # Once it is loaded, int8-weights is the float graph. A second timing would only add noise.
    timed: list[Precision] = [name for name in models if name != "int8-weights"]
    latencies = dict(zip(timed, target.measure([models[name] for name in timed]), strict=True))
    return [
        Form(
            precision=name,
            val_top1=100 * right[name].mean(),
            val_expected_top1=expected[name],
            latency_ms=latencies.get(name, latencies["float32"]).p50,
            size_mb=len(model) / 1e6,
            accurate=expected["float32"] - expected[name] <= TOLERANCE
            and compare(right["float32"], right[name]).low <= TOLERANCE,
        )
        for name, model in models.items()
    ]
