"""`eval`: the accuracy of an exported file."""

from functools import partial
from pathlib import Path
from typing import Any

from compress.config.checking import validate
from compress.config.data import DataOptions
from compress.data.checks import Checked, includes, possible_copies, readable, unseen
from compress.data.hints import Hints, fit_to_names
from compress.data.listing import list_data
from compress.data.read import divided, labelled
from compress.data.splits import SPLIT_NAMES, SPLITS, Listing, Split
from compress.errors import InputError, as_text
from compress.export.classifier import Classifier
from compress.graph.session import model_file
from compress.runtime import progress
from compress.runtime.allocator import keeping_freed_memory
from compress.tasks.metrics import Accuracy, accuracy

ALL = "all"
HELD_OUT_NAMES = {name for name, split in SPLIT_NAMES.items() if split != "train"}


class Evaluation(Accuracy):
    folder: str
    split: str  # train, val, test or all
    images: int


@keeping_freed_memory()
def evaluate(model: str | Path, data: Any, split: str | None = None, **options: Any) -> Evaluation:
    """Score on `split`, or else on the held-out images. `options` are those of `DataOptions`.

    A split that the data lacks is sampled as `run` and `teach` sample it.
    """
    if split not in (None, *SPLITS, ALL):
        raise InputError(f"--split takes train, val, test or all, not {split!r}.")
    stated, classifier = validate(DataOptions, options), Classifier(model_file(model))
    is_path = isinstance(data, str | Path)
    source = Path(data).expanduser() if is_path else data
    listing = list_data(source, Hints(stated, partial(fit_to_names, classifier.labels)))
    if not listing.classes:
        raise InputError("The images have no labels to score against. `predict` needs none.")
    split, images = _choose(listing, source, split, classifier)
    if not (images := labelled(images, "of the").spelled_as(classifier.labels)):
        raise InputError(f"The data has no labelled {split} images. Pass --split all.")
    scores = accuracy(classifier.right(images), images.names)
    folder = as_text(data) if is_path else "data"
    return Evaluation(folder=folder, split=split, images=len(images), **dict(scores))


def _choose(
    listing: Listing, source: Any, wanted: str | None, classifier: Classifier
) -> tuple[str, Split]:
    """Return the name of the split to score, and its readable images."""
    splits = listing.splits
    if wanted == ALL:
        return ALL, _all(listing).split
    if "" in splits and not wanted:
        if unseen_images := _unseen_by(classifier, listing, source):
            return ALL, unseen_images
        progress.say(
            "The model may have been made from these images, so only those that `run` and `teach` "
            "hold out are scored. To score them all, pass --split all."
        )
    for name in [wanted] if wanted else ["test", "val"]:
        if name in splits and splits[name].classes:
            return name, _without_copies(splits, name)
    whole, name = divided(listing, source), wanted or "test"
    return name, _without_copies({each: getattr(whole, each) for each in SPLITS}, name)


def _all(listing: Listing) -> Checked:
    """Return the readable images of all the splits together."""
    splits = listing.splits.values()
    files = [file for split in splits for file in split.files]
    return readable(Split(files, [name for split in splits for name in split.names]))


def _unseen_by(classifier: Classifier, listing: Listing, source: Any) -> Split | None:
    """Return all the images of data with no splits, if the model was not made from them."""
    is_held_out = isinstance(source, Path) and source.resolve().stem.lower() in HELD_OUT_NAMES
    # Training needs two classes, and enough images of each to hold some out.
    is_too_small = len(listing.classes) == 1 or len(listing.splits[""]) <= 2 * len(listing.classes)
    if is_held_out or is_too_small:
        return _all(listing).split
    if classifier.made_from and not includes(checked := _all(listing), classifier.made_from):
        return checked.split
    return None


def _without_copies(splits: dict[str, Split], name: str) -> Split:
    """Return a split's readable images, without those that are also in an earlier split."""
    earlier = splits.keys() & SPLITS[: SPLITS.index(name)]
    others = (file for each in earlier for file in splits[each].files)
    checked = readable(splits[name])
    return unseen(checked, name, possible_copies(checked.split.files, others)).split
