"""From whatever the user names as data to checked train, val and test splits."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from compress import journal, progress
from compress.data.checks import checkable, readable, unseen
from compress.data.folders import (
    LAYOUT,
    entries,
    image_files,
    list_folders,
    split_folders,
    subfolders,
)
from compress.data.splits import SPLIT_NAMES, Data, Listing, Row, Split, complete
from compress.errors import InputError, some

LISTS = ".csv", ".tsv"


def read_data(
    source: Any,
    scratch: Path | None = None,
    *,
    train_images: int | None = None,
    seconds: float | None = None,
    labels: bool = True,
    balanced: bool = False,
) -> Data:
    """`source` is a path, a `Dataset`, or a mapping from splits to `Dataset`s.

    Of more images than `train_images`, or than a command of `seconds` could check, some are drawn.
    """
    whole = _divided(source, labels)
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
    identity = journal.digest(
        *((each.split.names, journal.digest(each.hashes.data)) for each in (train, val, test))
    )
    return Data(train.split, val.split, test.split, whole.classes, sampled, identity)


def read_train(source: Any, scratch: Path | None, sampled: int | None, labels: bool) -> Split:
    """The training images alone, as `read_data` drew them."""
    return readable(_drawn(_divided(source, labels).train, sampled, "train", True), scratch).split


def _divided(source: Any, labels: bool) -> Data:
    listing, where = list_data(source), source if isinstance(source, Path) else "The data"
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


def list_data(source: Any) -> Listing:
    """What is there, unchecked."""
    if not isinstance(source, Path):
        from compress.data.datasets import list_datasets

        return list_datasets(source)
    if not source.exists():
        raise InputError(f"There is no folder or file {source}. {LAYOUT}")
    tables = [source] if source.is_file() else _tables_in(source)
    listing = _list_tables(tables, source) if tables else list_folders(source)
    if not any(listing.splits.values()):
        raise InputError(f"{source} holds no class folders with images. {LAYOUT}")
    return listing


def _tables_in(root: Path) -> list[Path]:
    """Its Parquet files, or CSV files named for splits; unless class folders give the labels."""
    if any(map(subfolders, split_folders(root).values())):
        return []
    others = (folder for folder in subfolders(root) if folder.name.lower() not in SPLIT_NAMES)
    if len(list(islice((folder for folder in others if any(image_files(folder))), 2))) == 2:
        return []
    near = [file for folder in (root, *subfolders(root)) for file in entries(folder)]
    if parquets := [file for file in near if file.suffix.lower() == ".parquet"]:
        return parquets
    lists = [file for file in entries(root) if file.suffix.lower() in LISTS]
    named = [file for file in lists if file.stem.lower() in SPLIT_NAMES]
    if lists and not named:
        progress.note(f"If {lists[0]} holds the labels, pass it as --data.")
    return named


def _list_tables(files: list[Path], root: Path) -> Listing:
    def rows(read: Callable[[Path], Iterator[Row]]) -> list[Row]:
        found: list[Row] = []
        for file in files:
            words = re.split(r"[\W_]", file.relative_to(root).as_posix().lower())
            split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")
            found += (row._replace(split=row.split or split) for row in read(file))
        return found

    if (suffix := files[0].suffix.lower()) == ".parquet":
        from compress.data.parquet import ParquetReader

        reader = ParquetReader()
        return Listing.of(rows(reader.rows), reader.order)
    from compress.data.manifest import SUFFIXES, manifest_rows

    if suffix not in SUFFIXES:
        raise InputError(f"{files[0]} is no folder, CSV or Parquet file. Save a workbook as CSV.")
    return Listing.of(rows(manifest_rows), [])
