"""Where a model's time goes, from ONNX Runtime's own profiler."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import onnxruntime as ort

from compress.export.runtime import open_session
from compress.targets.cpu import Cpu

RUNS = 12


def operator_ms(model: bytes, target: Cpu) -> dict[str, float]:
    """Milliseconds a call in each kind of operator of the optimised graph, largest first."""
    with TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        session = open_session(model, target.threads, options)
        call = target.call(session, "The model")
        for _ in range(RUNS):
            call()
        events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes = defaultdict(list)
    for event in events:
        if event["name"].endswith("_kernel_time"):
            nodes[event["args"]["op_name"], event["name"]].append(event["dur"] / 1e3)
    totals: dict[str, float] = defaultdict(float)
    for (operator, _), times in nodes.items():
        totals[operator] += median(times)
    return dict(sorted(totals.items(), key=lambda item: -item[1]))
