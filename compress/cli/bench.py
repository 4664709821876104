from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import compress
from compress.cli.options import Json, flags_for
from compress.cli.output import BUDGET_MISSED, run_and_print
from compress.config.recipe import BenchOptions

if TYPE_CHECKING:
    from compress.report.benchmark import Benchmark


MODELS = typer.Argument(metavar="MODELS...", help="ONNX files; the first is the baseline.")


@flags_for(BenchOptions)
def bench(models: Annotated[list[Path], MODELS], *, json: Json = False, **options: Any) -> None:
    """Time ONNX files in turns: here, over ssh or in a phone's browser."""
    if not run_and_print(lambda: compress.bench(*models, **options), _show, json).within_budget:
        raise typer.Exit(BUDGET_MISSED)


def _show(result: "Benchmark") -> None:
    from compress.report.benchmark import operator_table, timing_table
    from compress.report.terminal import print_table

    for at, (conditions, rows) in enumerate(result.by_conditions()):
        typer.echo(f"Timed on {conditions}:")
        print_table(timing_table(rows))
        if rows[0].operator_ms and not at:
            print_table(operator_table(rows, most=5))
    for line in result.too_slow():
        typer.echo(line)
