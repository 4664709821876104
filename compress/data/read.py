"""From whatever the user names as data to checked train, val and test splits."""

import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from compress import progress
from compress.data.checks import checkable, readable, unseen
from compress.data.folders import (
    LAYOUT,
    entries,
    image_files,
    list_folders,
    split_folders,
    subfolders,
)
from compress.data.source import Spool
from compress.data.splits import SPLIT_NAMES, Data, Listing, Row, Split, complete
from compress.errors import InputError, some

TABLES = ".csv", ".tsv", ".parquet"


def read_data(
    source: Any,
    scratch: Path | None = None,
    train_images: int | None = None,
    seconds: float | None = None,
) -> Data:
    """`source` is a path, a `Dataset`, or a mapping from splits to `Dataset`s.

    Of more images than `train_images`, or than a command of `seconds` could check, some are drawn.
    """
    listing, where = list_data(source, scratch), source if isinstance(source, Path) else "The data"
    splits = {name or "train": split for name, split in listing.splits.items()}
    if not (train := splits.pop("train", None)):
        raise InputError(f"{where} has no train folder or split. {LAYOUT}")
    if len(classes := train.classes) == 1:
        raise InputError(f"{where} needs training images of at least two classes. {LAYOUT}")
    held_out = {name: split.spelled_as(classes) for name, split in splits.items()}
    if any(split.classes for split in (train, *held_out.values())):
        held_out = {name: labelled(split, name) for name, split in held_out.items()}
    whole = replace(complete(train, held_out.get("val"), held_out.get("test")), order=listing.order)

    most = checkable(train, seconds) if seconds else None
    sizes = {"train": train_images or most, "val": most and most // 4, "test": most and most // 2}
    drawn = {name: _drawn(getattr(whole, name), size, name) for name, size in sizes.items()}
    train, val, test = readable(*drawn.values())
    val, test = unseen(val, "val", [train]), unseen(test, "test", [train, val])
    if not (val and test):
        raise InputError(f"{where} has too few images to hold some out for val and test. Add more.")
    if classes and (absent := sorted(set(whole.classes) - set(classes))):
        progress.note(f"There are no training images of {some(absent)}.")
    sampled = len(drawn["train"]) if len(drawn["train"]) < len(whole.train) else None
    return Data(train, val, test, whole.classes, sampled)


def _drawn(split: Split, most: int | None, name: str) -> Split:
    if not most or len(split) <= most:
        return split
    progress.note(f"{most:,} of the {len(split):,} {name} images were drawn.")
    return split.draw(most)


def labelled(split: Split, name: str) -> Split:
    known = split.take([at for at, label in enumerate(split.names) if label])
    if len(known) < len(split):
        progress.note(f"Left out {len(split) - len(known):,} {name} images that have no label.")
    return known


def list_data(source: Any, scratch: Path | None = None) -> Listing:
    """What is there, unchecked."""
    if not isinstance(source, Path):
        from compress.data.datasets import list_datasets

        return list_datasets(source, Spool(scratch))
    if not source.exists():
        raise InputError(f"There is no folder or file {source}. {LAYOUT}")
    tables = [source] if source.is_file() else _tables_in(source)
    listing = _list_tables(tables, source, Spool(scratch)) if tables else list_folders(source)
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
    lists = [file for file in entries(root) if file.suffix.lower() in TABLES]
    named = [file for file in lists if file.stem.lower() in SPLIT_NAMES]
    if lists and not named:
        progress.note(f"If {lists[0]} holds the labels, pass it as --data.")
    return named


def _list_tables(files: list[Path], root: Path, spool: Spool) -> Listing:
    from compress.data.manifest import SUFFIXES, manifest_rows

    rows: list[Row] = []
    order: list[str] = []
    for file in files:
        if file.suffix.lower() == ".parquet":
            from compress.data.parquet import parquet_rows

            found, names = parquet_rows(file, spool)
            order = order or names
        elif file.suffix.lower() in SUFFIXES:
            found = manifest_rows(file)
        else:
            raise InputError(f"{file} is no folder, CSV or Parquet file. Save a workbook as CSV.")
        words = re.split(r"[\W_]", file.relative_to(root).as_posix().lower())
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")
        rows += (row._replace(split=row.split or split) for row in found)
    return Listing.of(rows, order)
