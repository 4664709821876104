"""A model in one precision, and what was measured of it."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from compress.config.fields import Precision


class PrecisionResult(BaseModel):
    """One precision of the student, scored on `val`."""

    precision: Precision
    val_top1: float
    val_expected_top1: float  # the mean probability given to the true class, in percent
    val_agreement: float  # with float32's top class, in percent
    val_drop: float  # the points that it is expected to lose to float32
    latency_ms: float
    size_mb: float
    accurate: bool
    integer_share: float  # of the MACs
    float_layers: list[str]  # the layers left in float, in a model that has integer ones
    operators: dict[str, dict[str, int]]  # as the runtime fuses them: integer, float, conversion
    qat_steps: int
    chosen: bool = False


@dataclass(frozen=True)
class QuantizedModel:
    """An ONNX file in one precision, with its logits and its measurements."""

    model: bytes
    logits: np.ndarray  # on val
    result: PrecisionResult
