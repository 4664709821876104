"""Reading the user's data into checked train, val and test splits."""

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
    """List, split and check `source`: a path, a `Dataset`, or a mapping of them by split.

    Splits are sampled if there are more images than `train_images`, or more than a command of
    `seconds` has time to check. If `balanced`, the samples of val and test include every class.
    """
    whole = _read_whole(source, hints, labels)
    limit = checkable(whole.train, seconds) if seconds else None
    samples = [
        _sampled(whole.train, train_images or limit, "train", every_class=True),
        _sampled(whole.val, limit and limit // 4, "val", every_class=balanced),
        _sampled(whole.test, limit and limit // 2, "test", every_class=balanced),
    ]
    train, val, test = (readable(split, scratch) for split in samples)
    val, test = unseen(val, "val", train.hashes), unseen(test, "test", train.hashes, val.hashes)
    if not (val.split and test.split):
        raise InputError("There are too few images to hold some out for val and test. Add more.")
    if (trained := whole.train.classes) and (absent := sorted(set(whole.classes) - set(trained))):
        progress.note(f"There are no training images of {some(absent)}.")
    sampled = len(samples[0]) if len(samples[0]) < len(whole.train) else None
    contents = [(s.split.names, step_cache.digest(s.hashes.data)) for s in (train, val, test)]
    identity = step_cache.digest(*contents)
    return Data(train.split, val.split, test.split, whole.classes, sampled, identity)


def read_train(
    source: Any, scratch: Path | None, sampled: int | None, labels: bool, hints: Hints
) -> Split:
    """Return only the training images, exactly as `read_data` sampled them."""
    train = _read_whole(source, hints, labels).train
    return readable(_sampled(train, sampled, "train", True), scratch).split


def _read_whole(source: Any, hints: Hints | None, labels: bool) -> Data:
    """List and split all of `source`, without sampling or checking its images."""
    return divided(list_data(source, replace(hints or Hints(), labels=labels)), source, labels)


def divided(listing: Listing, source: Any, labels: bool = True) -> Data:
    """Return unchecked train, val and test splits, making any that the listing lacks."""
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


def _sampled(split: Split, limit: int | None, name: str, every_class: bool) -> Split:
    """Return the split, or a sample of `limit` images if it is larger, which is noted."""
    if not limit or len(split) <= limit:
        return split
    progress.note(f"Sampled {limit:,} of the {len(split):,} {name} images.")
    return split.stratified(limit, every_class)


def labelled(split: Split, name: str) -> Split:
    """Return the images that have a label, and note how many of the split `name` have none."""
    known = split.take([at for at, label in enumerate(split.names) if label])
    if len(known) < len(split):
        progress.note(f"Left out {len(split) - len(known):,} {name} images that have no label.")
    return known
