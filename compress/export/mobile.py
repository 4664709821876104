"""Converting a model for phones, and checking its support there, with ONNX Runtime's tools."""

import logging
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime as ort
from onnxruntime.tools import convert_onnx_models_to_ort as conversion
from onnxruntime.tools.mobile_helpers import usability_checker
from pydantic import BaseModel

from compress.graph.optimise import optimised

# This is the first release of ONNX Runtime that reads each opset, by its table of compatibility.
OLDEST_RUNTIME = {18: "1.14", 19: "1.15", 20: "1.17", 21: "1.18"}


class ProviderFit(BaseModel):
    """A summary of how much of a graph an execution provider can run.

    `share` is the fraction of the nodes that it supports, and `missing` lists the operators that it
    lacks. Each of the `parts`, or partitions, costs a copy to and from the CPU.
    """

    share: float
    parts: int
    missing: list[str]

    def __str__(self) -> str:
        lacks = f"; it lacks {', '.join(self.missing)}" if self.missing else ""
        parts = f"{self.parts} part{'s' * (self.parts != 1)}"
        return f"runs {self.share:.0%} of the nodes, in {parts}{lacks}."


def oldest_runtime(model: bytes) -> str:
    """Return the oldest version of ONNX Runtime that reads the model's opset."""
    opset = onnx.load_from_string(model).opset_import[0].version
    return OLDEST_RUNTIME.get(opset, ort.__version__.rpartition(".")[0])


def with_fixed_batch(model: bytes) -> bytes:
    """Return the model with a batch size of 1, because NNAPI and Core ML need static shapes."""
    fixed = onnx.load_from_string(model)
    for value in (*fixed.graph.input, *fixed.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    return fixed.SerializeToString()


def in_ort_format(model: bytes) -> dict[str, bytes]:
    """Return the model for a minimal build of ONNX Runtime, and the operators that it needs."""
    logging.getLogger("ort_format_model.utils").setLevel(logging.WARNING)
    with TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        (file := Path(folder, "model.onnx")).write_bytes(model)
        styles = [conversion.OptimizationStyle.Fixed]
        conversion.convert_onnx_models_to_ort(file, None, styles, target_platform="arm")
        lines = next(Path(folder).glob("*.config")).read_text().splitlines(keepends=True)
        # The config's comments are left out, because they hold local paths.
        operators = "".join(line for line in lines if not line.startswith("#")).encode()
        return {"model.ort": file.with_suffix(".ort").read_bytes(), "operators.config": operators}


def provider_fits(fixed_model: bytes) -> dict[str, ProviderFit]:
    """Return how much of a fixed-batch model NNAPI and Core ML can each run."""
    folded = onnx.shape_inference.infer_shapes(optimised(fixed_model, portable=True))
    core_ml_operators = "coreml_supported_mlprogram_ops.md"
    found = {
        "NNAPI": usability_checker.check_nnapi_partitions(folded, True),
        "Core ML": usability_checker.check_coreml_partitions(folded, True, core_ml_operators),
    }
    return {
        name: ProviderFit(
            share=each.num_supported_nodes / each.num_nodes,
            parts=each.num_partitions,
            missing=sorted(op.removeprefix("ai.onnx:") for op in each.unsupported_ops),
        )
        for name, each in found.items()
    }
