"""From whatever the user names as data to checked train, val and test splits."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from compress.data.checks import checkable, readable, unseen
from compress.data.hints import Hints
from compress.data.listing import LAYOUT, list_data
from compress.data.splits import Data, Listing, Split, complete
from compress.errors import InputError, some
from compress.runtime import progress, step_cache


def read_data(
    source: Any,
    scratch: Path | None = None,
    *,
    hints: Hints | None = None,
    train_images: int | None = None,
    seconds: float | None = None,
    labels: bool = True,
    balanced: bool = False,
) -> Data:
    """List, divide and check `source`: a path, a `Dataset`, or a mapping of them by split.

    Of more images than `train_images`, or than a command of `seconds` could check, some are drawn.
    """
    whole = _read_whole(source, hints, labels)
    most = checkable(whole.train, seconds) if seconds else None
    sizes = {"train": train_images or most, "val": most and most // 4, "test": most and most // 2}
    drawn = {
        name: _drawn(getattr(whole, name), size, name, every_class=balanced or name == "train")
        for name, size in sizes.items()
    }
    train, val, test = (readable(split, scratch) for split in drawn.values())
    val, test = unseen(val, "val", train.hashes), unseen(test, "test", train.hashes, val.hashes)
    if not (val.split and test.split):
        raise InputError("There are too few images to hold some out for val and test. Add more.")
    if (trained := whole.train.classes) and (absent := sorted(set(whole.classes) - set(trained))):
        progress.note(f"There are no training images of {some(absent)}.")
    sampled = len(drawn["train"]) if len(drawn["train"]) < len(whole.train) else None
    identity = step_cache.digest(
        *((each.split.names, step_cache.digest(each.hashes.data)) for each in (train, val, test))
    )
    return Data(train.split, val.split, test.split, whole.classes, sampled, identity)


def read_train(
    source: Any,
    scratch: Path | None,
    sampled: int | None,
    labels: bool,
    hints: Hints | None = None,
) -> Split:
    """Return the training images alone, as `read_data` drew them."""
    train = _read_whole(source, hints, labels).train
    return readable(_drawn(train, sampled, "train", True), scratch).split


def _read_whole(source: Any, hints: Hints | None, labels: bool) -> Data:
    return divided(list_data(source, replace(hints or Hints(), labels=labels)), source, labels)


def divided(listing: Listing, source: Any, labels: bool = True) -> Data:
    """Return train, val and test, unchecked. Those that the listing lacks are split off."""
    where = source if isinstance(source, Path) else "The data"
    splits = {name or "train": split for name, split in listing.splits.items()}
    if not (train := splits.pop("train", None)):
        raise InputError(f"{where} has no train folder or split. {LAYOUT}")
    if not labels:
        whole = complete(train, splits.get("val"), splits.get("test"))
        return Data(whole.train.unlabelled(), whole.val.unlabelled(), whole.test.unlabelled())
    if len(classes := train.classes) == 1:
        raise InputError(
            f"{where} needs training images of at least two classes, or else --no-labels. {LAYOUT}"
        )
    held_out = {name: split.spelled_as(classes) for name, split in splits.items()}
    for name, split in held_out.items():
        if len(split.classes) == 1 and split.classes[0] not in classes:  # as in test/unknown/
            held_out[name] = split.unlabelled()
    if any(split.classes for split in (train, *held_out.values())):
        held_out = {name: labelled(split, name) for name, split in held_out.items()}
    return replace(complete(train, held_out.get("val"), held_out.get("test")), order=listing.order)


def _drawn(split: Split, most: int | None, name: str, every_class: bool) -> Split:
    if not most or len(split) <= most:
        return split
    progress.note(f"{most:,} of the {len(split):,} {name} images were drawn.")
    return split.draw(most, every_class)


def labelled(split: Split, name: str) -> Split:
    known = split.take([at for at, label in enumerate(split.names) if label])
    if len(known) < len(split):
        progress.note(f"Left out {len(split) - len(known):,} {name} images that have no label.")
    return known
