from pathlib import Path
from typing import Annotated, Any

import typer

import compress
from compress.cli.options import Json, Settings, flags_for, with_settings
from compress.cli.run import report_on
from compress.config.recipe import Recipe

Out = Annotated[Path, typer.Option(help="The folder to write.")]


@flags_for(Recipe, "overwrite", "time", "seed")
def demo(
    out: Out = Path("demo"), *, settings: Settings = None, json: Json = False, **options: Any
) -> None:
    """Run the whole pipeline on Fashion-MNIST, with no download."""
    report_on(lambda: compress.demo(out, **with_settings(options, settings)), json)
