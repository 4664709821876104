from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import compress
from compress.cli.options import Json
from compress.cli.output import run_and_print

if TYPE_CHECKING:
    from compress.pipeline.predict import Prediction


def predict(
    model: Annotated[Path, typer.Argument(help="An .onnx file that edge-compress wrote.")],
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES...", help="Pictures, or folders of them.")
    ],
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 3,
    json: Json = False,
) -> None:
    """Classify pictures with an exported model."""
    run_and_print(lambda: compress.predict(model, images, top=top), _show, json)


def _show(predictions: list["Prediction"]) -> None:
    for prediction in predictions:
        classes = (f"{label} {share:.1%}" for label, share in prediction.probabilities.items())
        typer.echo(f"{prediction.file}: {', '.join(classes)}")
