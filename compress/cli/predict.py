from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import compress
from compress.cli.options import Json, Model
from compress.cli.output import run_and_print
from compress.errors import InputError, as_text, some

if TYPE_CHECKING:
    from compress.commands.predict import Prediction


IMAGES = typer.Argument(metavar="IMAGES...", help="Pictures, or folders of them.")
Top = Annotated[int, typer.Option(min=1, help="How many classes to show.")]


def predict(
    model: Model, images: Annotated[list[Path], IMAGES], top: Top = 3, json: Json = False
) -> None:
    """Classify pictures with an exported model."""
    results = run_and_print(lambda: compress.predict(model, images, top=top), _show, json)
    if failed := [result.file for result in results if result.error]:
        raise InputError(
            f"{len(failed)} of {len(results)} pictures cannot be read: {some(failed)}. Convert "
            "them to JPEG or PNG, or leave them out."
        )


def _show(predictions: list["Prediction"]) -> None:
    for prediction in predictions:
        shares = prediction.probabilities.items()
        classes = ", ".join(f"{as_text(label)} {share:.1%}" for label, share in shares)
        typer.echo(f"{as_text(prediction.file)}: {classes or as_text(prediction.error)}")
