import shlex
from typing import TYPE_CHECKING, Any

import typer

import compress
from compress.cli.options import Json, Settings, flags_for, with_settings
from compress.cli.output import run_and_print
from compress.recipe import Lesson

if TYPE_CHECKING:
    from compress.pipeline.teach import Taught


@flags_for(Lesson)
def teach(*, settings: Settings = None, json: Json = False, **options: Any) -> None:
    """Train a teacher on your images, if you have none yet."""
    run_and_print(lambda: compress.teach(**with_settings(options, settings)), _show, json)


def _show(taught: "Taught") -> None:
    typer.echo(
        f"Top-1 {taught.val_top1:.1f} on {taught.val_images:,} val images, "
        f"after {taught.steps:,} steps."
    )
    typer.echo(
        f"Compress it with: edge-compress run --teacher {shlex.quote(taught.out)} --data ..."
    )
