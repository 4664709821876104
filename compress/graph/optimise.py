"""The graph that ONNX Runtime makes of a file as it loads it."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime as ort

from compress.graph.session import open_session

LEVELS = ort.GraphOptimizationLevel


def optimised(model: bytes, portable: bool = False) -> onnx.ModelProto:
    """Return the model as ONNX Runtime optimises it, with its operators fused.

    If `portable`, apply only the basic optimisations, which leave every operator standard.
    """
    options = ort.SessionOptions()
    level = LEVELS.ORT_ENABLE_BASIC if portable else LEVELS.ORT_ENABLE_EXTENDED
    options.graph_optimization_level = level
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(file := Path(folder, "optimised.onnx"))
        open_session(model, options=options)
        return onnx.load(file)
