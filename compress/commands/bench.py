"""`bench`: the latency of ONNX files, timed in turns, on each target and at each setting."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

from compress.commands.ownership import BENCH, create, require_replaceable, write_results
from compress.config.checking import validate
from compress.config.recipe import BenchOptions
from compress.errors import InputError, UnusedProviderError, as_text
from compress.graph.session import model_file, open_session
from compress.report.benchmark import Benchmark, Timed
from compress.runtime import progress
from compress.targets.cpu import Cpu
from compress.targets.named import target_named
from compress.targets.target import CPU_PROVIDER, Target


def bench(*models: str | Path | list[str | Path], **options: Any) -> Benchmark:
    """Time ONNX files on each target, at each provider, thread count and batch size.

    The first model is the baseline. `options` are those of `BenchOptions`.
    """
    wanted = validate(BenchOptions, options)
    targets = [target_named(name, input_size=wanted.input_size) for name in wanted.target]
    if len(wanted.threads) > 1 and any(name.startswith("browser") for name in wanted.target):
        raise InputError("A page cannot change its threads. Give the browser one --threads value.")
    given = (each for part in models for each in (part if isinstance(part, list) else [part]))
    if not (files := list(map(model_file, given))):
        raise InputError("Name at least one .onnx file.")
    for file in files:
        open_session(file)
    if wanted.out:
        require_replaceable(wanted.out, BENCH, BENCH.files)
        create(wanted.out, BENCH)
    with ExitStack() as reached:
        for target in targets:
            reached.enter_context(target)
        timed = [row for target in targets for row in _sweep(target, files, wanted)]
    result = Benchmark(conditions=timed[0].conditions, models=timed, limit_ms=wanted.latency)
    if wanted.out:
        from compress.report.page import benchmark_files

        texts = benchmark_files(result.without_absolute_paths())
        write_results(wanted.out, {name: text.encode() for name, text in texts.items()}, BENCH)
        progress.say(f"Wrote bench.html, bench.json and bench.csv to {as_text(wanted.out)}.")
    return result


def _sweep(target: Target, files: list[Path], wanted: BenchOptions) -> Iterator[Timed]:
    """Yield each file's timing at every combination of provider, threads and batch size."""
    providers = target.description.providers if wanted.provider == ["all"] else wanted.provider
    for setting in product(providers, wanted.threads, wanted.batch):
        target.provider, target.threads, target.batch = setting
        try:
            conditions, latencies = target.conditions(), target.measure(files)
        except UnusedProviderError as error:
            if wanted.provider != ["all"]:
                raise
            progress.announce(f"Not timed: {error}")
            continue
        for at, (file, latency) in enumerate(zip(files, latencies, strict=True)):
            details = {}
            if isinstance(target, Cpu):
                details = target.cold_start(file).model_dump(exclude={"output", "uses_provider"})
                if target.provider == CPU_PROVIDER:
                    details["operator_ms"] = target.operator_ms(file)
            yield Timed(
                file=as_text(file),
                conditions=conditions,
                size_mb=file.stat().st_size / 1e6,
                latency=latency,
                speedup=latencies[0].p50 / latency.p50,
                is_baseline=at == 0 and len(files) > 1,
                **details,
            )
