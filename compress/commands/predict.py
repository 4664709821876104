"""`predict`: an exported file's answers for some pictures."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel

from compress.data.decode import encoded
from compress.data.files import refuse_loop
from compress.data.folders import image_files
from compress.data.source import Item, Source
from compress.data.splits import storable
from compress.errors import InputError
from compress.export.classifier import BATCH, Classifier
from compress.graph.session import model_file
from compress.runtime import progress
from compress.runtime.allocator import keeping_freed_memory
from compress.runtime.parallel import each_chunk

Picture = str | Path | Image.Image


class Prediction(BaseModel):
    """The model's answer for one picture, or the reason why there is none."""

    file: str
    label: str | None = None  # None if the picture cannot be read
    probabilities: dict[str, float] = {}  # of the likeliest classes, in falling order
    error: str | None = None  # why it cannot be read


@keeping_freed_memory()
def predict(
    model: str | Path, images: Picture | Iterable[Picture], top: int = 3
) -> list[Prediction]:
    """Return one result for each picture, in order. One that cannot be read has an `error`.

    `images` are files, folders to search for them, or PIL images. Each result lists the `top` most
    probable classes.
    """
    classifier = Classifier(model_file(model))
    given = [images] if isinstance(images, Picture) else images
    files = [source for at, image in enumerate(given) for source in _sources(image, at)]
    if not files:
        raise InputError("Found no images. Name picture files, or a folder that holds some.")
    progress.say(f"Found {len(files):,} picture{'s' * (len(files) > 1)}.")
    batches = each_chunk(partial(_classify, classifier, top), files, BATCH, "Classifying")
    return [prediction for batch in batches for prediction in batch]


def _classify(classifier: Classifier, top: int, files: Sequence[Source]) -> list[Prediction]:
    results = [Prediction(file=storable(str(file))) for file in files]
    pixels = []
    for result, file in zip(results, files, strict=True):
        try:
            pixels.append(classifier.preprocess.read([file]))
        except InputError as error:
            result.error = storable(str(error))
    if not pixels:
        return results
    logits = classifier.run(np.concatenate(pixels))
    answers = zip(classifier.task.names(logits), classifier.task.probabilities(logits), strict=True)
    for result, (label, row) in zip((r for r in results if not r.error), answers, strict=True):
        result.label = label
        result.probabilities = {classifier.labels[i]: float(row[i]) for i in (-row).argsort()[:top]}
    return results


def _sources(image: Picture, index: int) -> Iterable[Source]:
    """Return the pictures that one argument stands for: itself, or the files of a folder."""
    if isinstance(image, Image.Image):
        with suppress(OSError, ValueError):  # Its result will report the failure.
            image.load()  # Several threads cannot load one image.
        return [Item("images", index, lambda _: encoded(image))]
    if not isinstance(image, str | Path):
        raise InputError(f"Give paths or PIL images, not {type(image).__name__}.")
    refuse_loop(path := Path(image).expanduser(), [])
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    return image_files(path) if path.is_dir() else [path]
