from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import compress
from compress.cli.options import Json
from compress.cli.output import run_and_print

if TYPE_CHECKING:
    from compress.export.bundle import Bundle


def export(
    run: Annotated[Path, typer.Argument(help="A run folder, or an .onnx file that a run wrote.")],
    out: Annotated[Path | None, typer.Option(help="Default: `bundle`, beside the model.")] = None,
    image: Annotated[
        Path | None, typer.Option(help="The reference picture. Default: a generated pattern.")
    ] = None,
    overwrite: Annotated[bool, typer.Option(help="Replace an earlier bundle.")] = False,
    json: Json = False,
) -> None:
    """Write what an app needs: the model in three formats, a reference, and code to start from."""
    run_and_print(lambda: compress.export_bundle(run, out, image, overwrite), _show, json)


def _show(bundle: "Bundle") -> None:
    typer.echo(f"Wrote {', '.join(bundle.files)} to {bundle.out}.")
    typer.echo(f"model.onnx needs ONNX Runtime {bundle.oldest_runtime} or newer.")
    for provider, fit in bundle.providers.items():
        typer.echo(f"{provider}: {fit}")
