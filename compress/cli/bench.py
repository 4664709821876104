from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import compress
from compress.cli.options import Json
from compress.cli.output import perform

if TYPE_CHECKING:
    from compress.pipeline.bench import Benchmark


def bench(
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODELS...", help="ONNX files; the first is the baseline."),
    ],
    target: Annotated[str, typer.Option(help="Where to time them: cpu is this machine.")] = "cpu",
    threads: Annotated[int, typer.Option(help="Threads for one inference.")] = 1,
    batch: Annotated[int, typer.Option(help="Images in one inference.")] = 1,
    json: Json = False,
) -> None:
    """Time ONNX files in turns."""
    perform(
        lambda: compress.bench(*models, target=target, threads=threads, batch=batch), _show, json
    )


def _show(result: "Benchmark") -> None:
    from compress.report.tables import Table, figure
    from compress.report.terminal import print_table

    rows = [
        [
            m.file,
            *map(figure, (m.latency.p50, m.latency.p90, m.latency.p99, m.size_mb)),
            f"{m.speedup:.2f}x",
        ]
        for m in result.models
    ]
    print_table(Table(["Model", "p50 ms", "p90", "p99", "MB", "Speed"], rows))
    typer.echo(f"Timed on {result.conditions}.")
