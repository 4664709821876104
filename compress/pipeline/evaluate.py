"""`eval`: the accuracy of an exported file."""

from pathlib import Path

from pydantic import BaseModel

from compress.data.folders import read_split, split_folders
from compress.errors import InputError
from compress.export.runtime import Classifier
from compress.report.accuracy import balancing_weights, recalls


class Evaluation(BaseModel):
    folder: str
    images: int
    top1: float
    balanced: float
    recalls: dict[str, float]


def evaluate(model: str | Path, data: str | Path, split: str | None = None) -> Evaluation:
    """Score on class folders. Of a folder with splits: `split`, or test, or else val."""
    classifier = Classifier(Path(model).expanduser())
    folder = _choose(Path(data).expanduser(), split)
    images = read_split(folder)
    targets = images.targets(classifier.labels)
    right = classifier.logits(images.files).argmax(1) == targets
    return Evaluation(
        folder=str(folder),
        images=len(images),
        top1=100 * right.mean(),
        balanced=100 * balancing_weights(targets) @ right,
        recalls=recalls(right, images.names),
    )


def _choose(root: Path, split: str | None) -> Path:
    folders = split_folders(root)
    if not folders and not split:
        return root
    wanted = [split] if split else ["test", "val"]
    if found := [folders[name] for name in wanted if name in folders]:
        return found[0]
    cure = f"Pass --split with one of: {', '.join(folders)}." if folders else "Leave out --split."
    raise InputError(f"{root} has no {' or '.join(wanted)} folder. {cure}")
