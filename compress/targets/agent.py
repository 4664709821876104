"""The agent that loads and times models: imported on this machine, and run as a script elsewhere.

Over ssh the device receives only this file's text, so it may import only numpy, onnxruntime and the
standard library. It leaves no files behind. Requests and answers are lines of JSON.
"""

from __future__ import annotations

import base64
import json
import os
import platform
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime as ort

MARK = "edge-compress:"  # starts each answer, since a login script may print lines of its own
CPU_PROVIDER = "CPUExecutionProvider"
COMPARED = 4096  # outputs sent back to be checked, as page/agent.mjs does
# The previous model has filled the CPU's caches, and a small one takes ten calls to get them back.
WARM_UP_SECONDS = 0.005
CPU_FLAGS = "avx2", "avx512f", "avx_vnni", "avx512_vnni", "asimddp", "i8mm"  # these speed up int8


def session_options(threads: int) -> Any:
    """Return the session options under which models are timed."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors reach us as exceptions.
    # An idle session's spinning threads would slow the session whose turn it is.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def encoded(array: np.ndarray) -> dict[str, Any]:
    """Convert an array to a dict that can be sent as JSON. `decoded` converts it back."""
    data = base64.b64encode(array.tobytes()).decode()
    return {"type": array.dtype.name, "shape": array.shape, "data": data}


def decoded(tensor: dict[str, Any]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(tensor["data"]), tensor["type"]).reshape(tensor["shape"])


class Agent:
    """The handler of a target's requests, with one method for each kind of request."""

    def __init__(self) -> None:
        self.calls: list[Any] = []

    def answer(self, do: str, **arguments: Any) -> dict[str, Any]:
        """Call the method named `do`, and return its result or {"error": message}."""
        try:
            return getattr(self, do)(**arguments)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            return {"error": str(error)}

    def describe(self) -> dict[str, Any]:
        """Return this machine's CPU, its ONNX Runtime version and its execution providers."""
        info = _read("/proc/cpuinfo")
        if sys.platform == "darwin":
            name = subprocess.getoutput("sysctl -n machdep.cpu.brand_string")
        else:
            name = (re.findall(r"^(?:model name|Model|Hardware)\s*: (.+)", info, re.M) or [""])[-1]
        features = [platform.machine(), *(flag for flag in CPU_FLAGS if flag in info.split())]
        return {
            "hardware": f"{name or platform.processor() or 'unnamed CPU'} ({', '.join(features)})",
            "runtime": f"ONNX Runtime {ort.__version__}",
            "providers": [p for p in ort.get_available_providers() if not p.startswith("Azure")],
        }

    def load(self, model: Any, feed: dict[str, Any], threads: int, provider: str) -> dict[str, Any]:
        """Load a model, run it once on `feed`, and return its start-up costs and its output.

        `model` is a path, bytes, or an `encoded` array of bytes. The model stays loaded for
        `burst`.
        """
        model = decoded(model).tobytes() if isinstance(model, dict) else model
        inputs = {name: decoded(tensor) for name, tensor in feed.items()}
        before, begun = _memory_mb("VmRSS"), perf_counter()
        session = ort.InferenceSession(model, session_options(threads), [provider])
        loaded = perf_counter()
        if provider not in session.get_providers():  # The runtime falls back to the CPU unasked.
            raise RuntimeError(f"{provider} did not start")
        session.disable_fallback()  # Otherwise a failed call would fall back too.
        self.calls.append(partial(session.run, None, inputs))
        output, ran = self.calls[-1]()[0], perf_counter()
        return {
            "load_ms": 1e3 * (loaded - begun),
            "first_ms": 1e3 * (ran - loaded),
            "peak_mb": _memory_mb("VmHWM") - before or None,
            "output": output.ravel()[:COMPARED].tolist() if isinstance(output, np.ndarray) else [],
            "uses_provider": provider == CPU_PROVIDER or _uses(provider, model, inputs),
        }

    def burst(self, model: int, calls: int) -> dict[str, Any]:
        """Time `calls` calls of the loaded model with index `model`, after a warm-up."""
        call, times, warm = self.calls[model], [], perf_counter() + WARM_UP_SECONDS
        call()
        while perf_counter() < warm:
            call()
        for _ in range(calls):
            start = perf_counter()
            call()
            times.append(perf_counter() - start)
        return {"seconds": times}

    def clear(self) -> dict[str, Any]:
        """Unload every model."""
        self.calls.clear()
        return {}


def _uses(provider: str, model: Any, inputs: dict[str, Any]) -> bool:
    """Return whether the provider runs any node. A profile tells that in every runtime version."""
    with TemporaryDirectory() as folder:
        options = session_options(1)
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        session = ort.InferenceSession(model, options, [provider])
        session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    return any(event.get("args", {}).get("provider") == provider for event in events)


def _read(file: str) -> str:
    """Return a file's text, or "" if it cannot be read."""
    return Path(file).read_text() if os.access(file, os.R_OK) else ""


def _memory_mb(kind: str) -> float:
    """Return a memory figure of this process in MB, such as VmRSS, or 0 if it is not available."""
    return sum(map(int, re.findall(rf"{kind}:\s*(\d+)", _read("/proc/self/status")))) * 1024 / 1e6


if __name__ == "__main__":
    agent = Agent()
    for line in sys.stdin.buffer:
        answer = agent.answer(**json.loads(line))
        print(f"\n{MARK}{json.dumps(answer)}", flush=True)
