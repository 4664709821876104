"""`eval`: the accuracy of an exported file."""

from pathlib import Path

from compress import progress
from compress.data.folders import read_data, read_split, split_folders
from compress.data.splits import Split
from compress.errors import InputError
from compress.export.runtime import Classifier, model_file
from compress.report.accuracy import Accuracy, accuracy


class Evaluation(Accuracy):
    folder: str
    images: int


def evaluate(model: str | Path, data: str | Path, split: str | None = None) -> Evaluation:
    """Score on `split`, or else test or val. One with no folder is drawn as `run` draws it."""
    classifier = Classifier(model_file(model))
    images = _images(Path(data).expanduser(), split).spelled_as(classifier.labels)
    scores = accuracy(classifier.right(images), images.names)
    return Evaluation(folder=str(data), images=len(images), **dict(scores))


def _images(root: Path, split: str | None) -> Split:
    if split not in (None, "train", "val", "test"):
        raise InputError(f"--split takes train, val or test, not {split!r}.")
    folders = split_folders(root)
    if not folders and not split:
        progress.say(
            "Scoring every image. If the model was made from this folder, pass --split test."
        )
        return read_split(root)
    if folder := folders.get(split) if split else folders.get("test") or folders.get("val"):
        return read_split(folder)
    held_out: Split = getattr(read_data(root), split or "test")
    return held_out
