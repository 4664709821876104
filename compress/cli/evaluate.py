from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import compress
from compress.cli.options import Json
from compress.cli.output import run_and_print

if TYPE_CHECKING:
    from compress.pipeline.evaluate import Evaluation


def evaluate(
    model: Annotated[Path, typer.Argument(help="An .onnx file that edge-compress wrote.")],
    data: Annotated[Path, typer.Option(help="Class folders, or a CSV or Parquet file.")],
    split: Annotated[
        str | None, typer.Option(help="train, val or test. Default: test, or val.")
    ] = None,
    json: Json = False,
) -> None:
    """Score an exported model on labelled images."""
    run_and_print(lambda: compress.evaluate(model, data, split), _show, json)


def _show(result: "Evaluation") -> None:
    from compress.report.tables import WORST_CLASSES, Table
    from compress.report.terminal import print_table

    worst = sorted(result.recalls.items(), key=lambda item: item[1])[:WORST_CLASSES]
    print_table(Table(["Class, worst first", "Recall"], [[name, f"{r:.1f}"] for name, r in worst]))
    typer.echo(
        f"Top-1 {result.top1:.1f}, mean recall {result.balanced:.1f}, "
        f"on {result.images:,} images of {result.folder}."
    )
