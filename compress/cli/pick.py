from pathlib import Path
from typing import Annotated, Any

import typer

import compress
from compress.cli.options import Json, flags_for
from compress.cli.run import report_on
from compress.config.recipe import Recipe


@flags_for(Recipe, "precision", "overwrite", "data", "teacher", "weights", "student")
def pick(
    run: Annotated[Path, typer.Argument(help="The folder of a finished search.")],
    *,
    trial: Annotated[int, typer.Option(help="The trial's number, from the report's frontier.")],
    out: Annotated[Path, typer.Option(help="The output folder.")],
    json: Json = False,
    **options: Any,
) -> None:
    """Export another trial of a search, with no training. Name its inputs only if they moved."""
    report_on(lambda: compress.pick(run, trial, out, **options), json)
