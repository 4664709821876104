"""`predict`: an exported file's answers for some pictures."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image
from pydantic import BaseModel

from compress.data.checks import readable
from compress.data.decode import encoded
from compress.data.folders import image_files
from compress.data.source import Item, Source
from compress.data.splits import UNLABELLED, Split
from compress.errors import InputError, as_text
from compress.export.runtime import Classifier, model_file, softmax
from compress.pipeline.allocator import keep_freed_memory

Picture = str | Path | Image.Image


class Prediction(BaseModel):
    file: str
    label: str
    probabilities: dict[str, float]  # of the likeliest classes, in falling order


def predict(
    model: str | Path, images: Picture | Iterable[Picture], top: int = 3
) -> list[Prediction]:
    """`images` are files, folders to search for them, or PIL images."""
    keep_freed_memory()
    classifier = Classifier(model_file(model))
    given = [images] if isinstance(images, Picture) else images
    files = [source for at, image in enumerate(given) for source in _sources(image, at)]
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


def _sources(image: Picture, index: int) -> Iterable[Source]:
    if isinstance(image, Image.Image):
        return [Item("images", index, lambda _: encoded(image))]
    if not isinstance(image, str | Path):
        raise InputError(f"Give paths or PIL images, not {type(image).__name__}.")
    if not (path := Path(image).expanduser()).exists():
        raise InputError(f"There is no file or folder {path}.")
    return image_files(path) if path.is_dir() else [path]
