"""`predict`: an exported file's answers for some pictures."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from compress.data.checks import readable
from compress.data.folders import image_files
from compress.data.source import Source
from compress.data.splits import UNLABELLED, Split
from compress.errors import InputError, as_text
from compress.export.runtime import Classifier, model_file, softmax


class Prediction(BaseModel):
    file: str
    label: str
    probabilities: dict[str, float]  # of the likeliest classes, in falling order


def predict(
    model: str | Path, images: str | Path | Iterable[str | Path], top: int = 3
) -> list[Prediction]:
    """`images` are files, or folders to search for them."""
    classifier = Classifier(model_file(model))
    given = [images] if isinstance(images, str | Path) else images
    paths = [Path(image).expanduser() for image in given]
    files: list[Source] = [
        file for path in paths for file in (image_files(path) if path.is_dir() else [path])
    ]
    if not files:
        raise InputError("Found no images. Name picture files, or a folder that holds some.")
    files = readable(Split(files, [UNLABELLED] * len(files))).split.files
    predictions = []
    rows = (row for batch in classifier.batches(files) for row in softmax(batch))
    for file, row in zip(files, rows, strict=True):
        likeliest = {classifier.labels[i]: float(row[i]) for i in (-row).argsort()[:top]}
        label = classifier.labels[row.argmax()]
        predictions.append(Prediction(file=as_text(file), label=label, probabilities=likeliest))
    return predictions
