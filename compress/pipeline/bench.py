"""`bench`: the latency of ONNX files, timed in turns."""

from pathlib import Path

from pydantic import BaseModel

from compress.errors import InputError
from compress.export.runtime import model_file
from compress.targets.cpu import Conditions, Cpu
from compress.targets.timing import Latency


class Timed(BaseModel):
    file: str
    size_mb: float
    latency: Latency
    speedup: float  # over the first file


class Benchmark(BaseModel):
    conditions: Conditions
    models: list[Timed]


def bench(*models: str | Path, target: str = "cpu", threads: int = 1, batch: int = 1) -> Benchmark:
    if target != "cpu":
        raise InputError(f"There is no target {target!r}. The only target is cpu.")
    if not models:
        raise InputError("Name at least one .onnx file.")
    if threads < 1 or batch < 1:
        raise InputError(f"--{'threads' if threads < 1 else 'batch'} must be 1 or more.")
    files = [model_file(model) for model in models]
    cpu = Cpu(threads, batch)
    latencies = cpu.measure(files)
    timed = [
        Timed(
            file=str(file),
            size_mb=file.stat().st_size / 1e6,
            latency=latency,
            speedup=latencies[0].p50 / latency.p50,
        )
        for file, latency in zip(files, latencies, strict=True)
    ]
    return Benchmark(conditions=cpu.conditions(), models=timed)
