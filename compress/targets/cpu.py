"""This machine's CPU, through ONNX Runtime."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
from cpuinfo import get_cpu_info
from pydantic import BaseModel

from compress import journal
from compress.errors import InputError
from compress.export.runtime import open_session
from compress.targets.timing import Latency, time_in_turns


class Conditions(BaseModel):
    """What a latency depends on, besides the model."""

    target: str
    hardware: str
    runtime: str
    threads: int
    batch: int

    def __str__(self) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{self.hardware}, {self.runtime}, batch {self.batch}, {threads}"


@dataclass(frozen=True)
class Cpu:
    threads: int = 1
    batch: int = 1

    def conditions(self) -> Conditions:
        runtime = f"ONNX Runtime {ort.__version__}"
        return Conditions(
            target="cpu",
            hardware=_hardware(),
            runtime=runtime,
            threads=self.threads,
            batch=self.batch,
        )

    def measure(self, models: Sequence[bytes | Path]) -> list[Latency]:
        names = [str(model) if isinstance(model, Path) else "The model" for model in models]
        sessions = [open_session(model, self.threads) for model in models]
        return time_in_turns(list(map(self.call, sessions, names)))

    def call(self, session: ort.InferenceSession, name: str) -> Callable[[], object]:
        """One inference on noise."""
        feed = {given.name: self._noise(given, name) for given in session.get_inputs()}
        return partial(session.run, None, feed)

    def _noise(self, given: ort.NodeArg, model: str) -> np.ndarray:
        if not given.shape or not all(isinstance(size, int) for size in given.shape[1:]):
            raise InputError(
                f"{model} takes {given.name} as {given.shape}. Export it with fixed sizes after "
                "the batch axis, so that there is one thing to time."
            )
        batch, *rest = given.shape
        if isinstance(batch, int) and batch != self.batch:
            raise InputError(f"{model} takes only batches of {batch}. Pass --batch {batch}.")
        element = given.type.removeprefix("tensor(").removesuffix(")")
        values = np.random.default_rng(0).random((self.batch, *rest))
        scale = 255 if element == "uint8" else 1
        return (values * scale).astype("float32" if element == "float" else element)


@cache
def _hardware() -> str:
    info = get_cpu_info()
    flags = {flag.replace("_", "") for flag in info.get("flags", [])}
    # The instructions that decide whether integer kernels pay.
    deciding = [
        f for f in ("avx2", "avx512f", "avxvnni", "avx512vnni", "asimddp", "i8mm") if f in flags
    ]
    return f"{info.get('brand_raw', 'unnamed CPU')} ({', '.join([platform.machine(), *deciding])})"


def timed(target: Cpu, models: Sequence[bytes]) -> list[Latency]:
    """A measurement that choices rest on, and that a resumed run must therefore find again."""
    found = journal.kept(
        "timing",
        lambda: [target.conditions(), *models],
        lambda _: [latency.model_dump() for latency in target.measure(models)],
    )
    return [Latency(**each) for each in found]
