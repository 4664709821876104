from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import compress
from compress.cli.options import Json, Model, flags_for
from compress.cli.output import run_and_print
from compress.config.data import DataOptions
from compress.errors import as_text

if TYPE_CHECKING:
    from compress.commands.evaluate import Evaluation


Labelled = Annotated[Path, typer.Option(help="Class folders, or a CSV or Parquet file.")]
SPLIT = typer.Option(help="train, val, test or all. Default: what was held out.")
SplitName = Annotated[str | None, SPLIT]


@flags_for(DataOptions)
def evaluate(
    model: Model, data: Labelled, split: SplitName = None, json: Json = False, **options: Any
) -> None:
    """Score an exported model on labelled images."""
    run_and_print(lambda: compress.evaluate(model, data, split, **options), _show, json)


def _show(result: "Evaluation") -> None:
    from compress.report.tables import WORST_CLASSES, Table
    from compress.report.terminal import print_table

    worst = sorted(result.recalls.items(), key=lambda item: item[1])[:WORST_CLASSES]
    rows = [[as_text(name), f"{recall:.1f}"] for name, recall in worst]
    print_table(Table(["Class, worst first", "Recall"], rows))
    part = "all" if result.split == "all" else f"the {result.split} split"
    typer.echo(
        f"Top-1 {result.top1:.1f}, mean recall {result.balanced:.1f}, "
        f"on {result.images:,} images: {part} of {as_text(result.folder)}."
    )
