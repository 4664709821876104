import shlex
from typing import TYPE_CHECKING, Any

import typer

import compress
from compress.cli.options import Json, Settings, flags_for, with_settings
from compress.cli.output import run_and_print
from compress.config.recipe import TeachOptions
from compress.errors import as_text

if TYPE_CHECKING:
    from compress.commands.teach import TeachResult


@flags_for(TeachOptions)
def teach(*, settings: Settings = None, json: Json = False, **options: Any) -> None:
    """Train a teacher on your images, if you have none yet."""
    from compress.commands.preflight import check_job
    from compress.config.checking import validate

    options = with_settings(options, settings)
    check_job(validate(TeachOptions, options))
    run_and_print(lambda: compress.teach(**options), _show, json)


def _show(taught: "TeachResult") -> None:
    typer.echo(
        f"Top-1 {taught.val_top1:.1f} on {taught.val_images:,} val images, "
        f"after {taught.steps:,} steps."
    )
    folder = shlex.quote(as_text(taught.out))
    typer.echo(f"Compress it with: edge-compress run --teacher {folder} --data ...")
