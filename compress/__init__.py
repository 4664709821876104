"""Prune, distill, quantize and export an image classifier, and measure what it gained."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from compress.errors import InputError
from compress.runtime import progress

sys.modules["compress.progress"] = progress  # This is its documented name.
# ONNX Runtime reads this once, as it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from compress.commands.bench import bench
    from compress.commands.demo import demo
    from compress.commands.evaluate import evaluate
    from compress.commands.export_bundle import export_bundle
    from compress.commands.inspect import inspect
    from compress.commands.pick import pick
    from compress.commands.predict import predict
    from compress.commands.run import run
    from compress.commands.teach import teach

__all__ = ["bench", "demo", "evaluate", "export_bundle", "inspect", "pick", "predict", "run"]
__all__ += ["InputError", "progress", "teach"]


def __getattr__(verb: str) -> Any:
    """Import a verb on first use: torch takes seconds to load, and several verbs never need it."""
    if verb not in __all__:
        raise AttributeError(f"module 'compress' has no attribute {verb!r}")
    return getattr(import_module(f"compress.commands.{verb}"), verb)
