"""`eval`: the accuracy of an exported file."""

from pathlib import Path
from typing import Any

from compress import progress
from compress.data.checks import possible_twins, readable, unseen
from compress.data.read import labelled, list_data, read_data
from compress.data.splits import Split
from compress.errors import InputError
from compress.export.runtime import Classifier, model_file
from compress.pipeline.allocator import keep_freed_memory
from compress.report.accuracy import Accuracy, accuracy


class Evaluation(Accuracy):
    folder: str
    images: int


def evaluate(model: str | Path, data: Any, split: str | None = None) -> Evaluation:
    """Score on `split`, or else test or val. One that the data lacks is drawn as `run` draws it."""
    keep_freed_memory()
    classifier = Classifier(model_file(model))
    is_path = isinstance(data, str | Path)
    images = labelled(_images(Path(data).expanduser() if is_path else data, split), "of the")
    if not images:
        raise InputError("The images have no labels to score against. `predict` needs none.")
    images = images.spelled_as(classifier.labels)
    scores = accuracy(classifier.right(images), images.names)
    return Evaluation(folder=str(data) if is_path else "data", images=len(images), **dict(scores))


def _images(source: Any, wanted: str | None) -> Split:
    order = ["train", "val", "test"]
    if wanted not in (None, *order):
        raise InputError(f"--split takes train, val or test, not {wanted!r}.")
    splits = list_data(source).splits
    if "" in splits and not wanted:
        progress.say("Scoring every image. If the model was made from these, pass --split test.")
        return readable(splits[""]).split
    for name in [wanted] if wanted else ["test", "val"]:
        if name in splits and splits[name].classes:
            earlier = order[: order.index(name)]
            others = (file for each in splits.keys() & earlier for file in splits[each].files)
            checked = readable(splits[name])
            return unseen(checked, name, possible_twins(checked.split.files, others)).split
    drawn: Split = getattr(read_data(source), wanted or "test")
    return drawn
