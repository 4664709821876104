"""`eval`: the accuracy of an exported file."""

from pathlib import Path

from compress.data.folders import read_split, split_folders
from compress.errors import InputError
from compress.export.runtime import Classifier
from compress.report.accuracy import Accuracy, accuracy


class Evaluation(Accuracy):
    folder: str
    images: int


def evaluate(model: str | Path, data: str | Path, split: str | None = None) -> Evaluation:
    """Score on class folders. Of a folder with splits: `split`, or test, or else val."""
    classifier = Classifier(Path(model).expanduser())
    folder = _choose(Path(data).expanduser(), split)
    images = read_split(folder).spelled_as(classifier.labels)
    scores = accuracy(classifier.right(images), images.names)
    return Evaluation(folder=str(folder), images=len(images), **dict(scores))


def _choose(root: Path, split: str | None) -> Path:
    folders = split_folders(root)
    if not folders and not split:
        return root
    wanted = [split] if split else ["test", "val"]
    if found := [folders[name] for name in wanted if name in folders]:
        return found[0]
    cure = f"Pass --split with one of: {', '.join(folders)}." if folders else "Leave out --split."
    raise InputError(f"{root} has no {' or '.join(wanted)} folder. {cure}")
