"""Opening a model in ONNX Runtime."""

from pathlib import Path

import onnxruntime as ort

from compress.errors import InputError
from compress.runtime.paths import utf8_path


def model_file(given: str | Path) -> Path:
    """Return the ONNX file that a user means. A run folder stands for its model."""
    path = Path(given).expanduser()
    return path / "model.onnx" if path.is_dir() else path


def open_session(
    model: bytes | Path, threads: int = 1, options: ort.SessionOptions | None = None
) -> ort.InferenceSession:
    """Load a model on the CPU. Raise InputError if a user's file cannot be loaded."""
    options = options or ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Spinning slows torch.
    if isinstance(model, bytes):
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    if not model.is_file():
        raise InputError(f"There is no file {model}. Name an .onnx file, such as run/model.onnx.")
    try:
        with utf8_path(model) as path:
            return ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        message = f"ONNX Runtime cannot load {model}. Name an .onnx file there.\n{error}"
        raise InputError(message) from error


def computes_in_integers(model: bytes) -> bool:
    """Return whether a serialised model has quantization operators, judged by their names."""
    return b"QuantizeLinear" in model or b"QLinear" in model
