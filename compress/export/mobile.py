"""A model's forms for phones, and their fit there, by ONNX Runtime's own tools."""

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

# The first release of ONNX Runtime that reads each opset, by its table of compatibility.
OLDEST_RUNTIME = {18: "1.14", 19: "1.15", 20: "1.17", 21: "1.18"}


class ProviderFit(BaseModel):
    """Of a graph to an execution provider. Each part costs a copy to and from the CPU."""

    share: float  # of its nodes
    parts: int
    missing: list[str]

    def __str__(self) -> str:
        lacks = f"; it lacks {', '.join(self.missing)}" if self.missing else ""
        parts = f"{self.parts} part{'s' * (self.parts != 1)}"
        return f"runs {self.share:.0%} of the nodes, in {parts}{lacks}."


def oldest_runtime(model: bytes) -> str:
    opset = onnx.load_from_string(model).opset_import[0].version
    return OLDEST_RUNTIME.get(opset, ort.__version__.rpartition(".")[0])


def with_fixed_batch(model: bytes) -> bytes:
    """NNAPI and Core ML want every size known."""
    fixed = onnx.load_from_string(model)
    for value in (*fixed.graph.input, *fixed.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    return fixed.SerializeToString()


def in_ort_format(model: bytes) -> dict[str, bytes]:
    """The file for a minimal build, and the list of operators to build it with."""
    logging.getLogger("ort_format_model.utils").setLevel(logging.WARNING)
    with TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        (file := Path(folder, "model.onnx")).write_bytes(model)
        styles = [conversion.OptimizationStyle.Fixed]
        conversion.convert_onnx_models_to_ort(file, None, styles, target_platform="arm")
        lines = next(Path(folder).glob("*.config")).read_text().splitlines(keepends=True)
        operators = "".join(line for line in lines if not line.startswith("#"))  # They hold paths.
        return {
            "model.ort": file.with_suffix(".ort").read_bytes(),
            "operators.config": operators.encode(),
        }


def provider_fits(fixed_model: bytes) -> dict[str, ProviderFit]:
    folded = onnx.shape_inference.infer_shapes(optimised(fixed_model, portable=True))
    found = {
        "NNAPI": usability_checker.check_nnapi_partitions(folded, True),
        "Core ML": usability_checker.check_coreml_partitions(
            folded, True, "coreml_supported_mlprogram_ops.md"
        ),
    }
    return {
        name: ProviderFit(
            share=each.num_supported_nodes / each.num_nodes,
            parts=each.num_partitions,
            missing=sorted(op.removeprefix("ai.onnx:") for op in each.unsupported_ops),
        )
        for name, each in found.items()
    }
