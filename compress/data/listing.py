"""Listing whatever the user names as data, and accounting for every file in it."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from compress.data.columns import LabelTable, label_columns
from compress.data.discover import find_tables
from compress.data.files import Tree, refuse_loop, scan
from compress.data.folders import Layout, choose_classes, layouts
from compress.data.hints import Hints
from compress.data.labels import find_names_file, in_numeric_order, in_one_spelling, with_names
from compress.data.locate import PictureIndex
from compress.data.manifest import SUFFIXES, read_manifest
from compress.data.splits import Listing, Row
from compress.errors import InputError, some
from compress.runtime import progress

LAYOUT = (
    "Expected one folder a class, such as photos/train/cat/1.jpg or photos/cat/1.jpg; pictures "
    "with no class folders; or a CSV or Parquet file."
)
FOLDERS = "the class folders"
DOCUMENTS = re.compile(r"(readme|licen[cs]e|citation|copying).*|.*\.(md|py|ipynb|sh)", re.I)


def list_data(source: Any, hints: Hints | None = None) -> Listing:
    """List the images and labels in `source` without decoding them, and print a summary.

    `source` is a path, a `Dataset`, or a mapping from splits to `Dataset`s.
    """
    hints = hints or Hints()
    if isinstance(source, Path):
        refuse_loop(source, [])
        if not source.exists():
            raise InputError(f"There is no folder or file {source}. {LAYOUT}")
        listing = _list_file(source, hints) if source.is_file() else _list_folder(source, hints)
    else:
        from compress.data.datasets import list_datasets

        listing, _ = _named(list_datasets(source, hints.options.label_column), [], hints)
    progress.say(listing.summary(hints.labels))
    return listing


def _list_file(file: Path, hints: Hints) -> Listing:
    """List the images of one Parquet file or text table."""
    if (suffix := file.suffix.lower()) == ".parquet":
        from compress.data.parquet import ParquetReader

        table = ParquetReader().table(file)
    elif suffix in SUFFIXES:
        table = read_manifest(file, _index(hints, file.parent), hints)
    else:
        raise InputError(
            f"{file} is no folder, CSV or Parquet file. Save a workbook as CSV; unpack an archive."
        )
    listing = Listing.of(*_from_tables([table], hints))
    return _named(listing, sorted(set(file.parent.iterdir()) - {file}), hints)[0]


def _index(hints: Hints, root: Path, tree: Tree | None = None) -> PictureIndex:
    """Return the index in which a table's images are looked up: `image_folder`, or else `root`."""
    if not (stated := hints.options.image_folder):
        return PictureIndex(root, tree)
    if not stated.is_dir():
        raise InputError(f"There is no folder {stated} for --image-folder.")
    return PictureIndex(stated)


def _list_folder(root: Path, hints: Hints) -> Listing:
    """List a folder's images, labelled by its tables or its subfolders, and note unused files."""
    tree = scan(root)
    possible = layouts(tree)
    tables = find_tables(possible[0], _index(hints, root, tree), hints)
    if tables.labels:
        rows, order, label_source = _from_tables(tables.labels, hints)
        rows, read = _beside_folders(rows, possible[0], hints), tables.labels
    else:
        if hints.options.label_column and hints.labels:
            raise InputError(f"--label-column needs a table, and none in {root} lists its images.")
        layout, levels = choose_classes(possible, hints)
        rows, order = layout.rows(levels, keep_loose=not hints.labels), []
        label_source = FOLDERS + f" at depth {','.join(map(str, levels))}" * (levels != (1,))
        rows, read = (rows, []) if layout.has_splits else _split_by_tables(rows, tables.lists)
    if any(row.split == "train" for row in rows):  # Images in no split must not join train.
        rows = [row for row in rows if row.split]
    if not rows:
        others = f" It holds {some(map(tree.relative, tree.others))}." * bool(tree.others)
        raise InputError(f"{root} holds no class folders with images.{others} {LAYOUT}")
    unread = set(tree.others) - {table.file for table in read if _is_used(table, rows)}
    listing, names = _named(Listing.of(rows, order, label_source), sorted(unread), hints)
    _report_pictures(tree, rows, "no table lists" if read else "lie in no class folder or split")
    _report_files(tree, [file for file in unread if not (names and _key(file) == _key(names))])
    return listing


def _is_used(table: LabelTable, rows: list[Row]) -> bool:
    """Return whether the table gave a split or any of the rows."""
    return bool(table.split) or any(row.source is table.pictures[0] for row in rows)


def _from_tables(tables: list[LabelTable], hints: Hints) -> tuple[list[Row], list[str], str]:
    """Return the rows, the order of the classes if one is stated, and where the labels are."""
    columns = list(zip(tables, label_columns(tables, hints), strict=True))
    rows = [row for table, column in columns for row in table.rows(column)]
    used = [(table, column) for table, column in columns if column]
    if not used:
        if hints.labels and tables[0].columns:
            progress.note(
                f"No column of {tables[0].file.name} looks like labels. If one of "
                f"{some(tables[0].columns)} is, name it with --label-column."
            )
        return rows, [], ""
    table, column = next((each for each in used if each[0].split == "train"), used[0])
    names = dict.fromkeys(each.file.name for each, _ in used)
    return rows, table.orders.get(column, []), f"the column {column!r} of {some(names, 3)}"


def _beside_folders(rows: list[Row], layout: Layout, hints: Hints) -> list[Row]:
    """Give the tables' rows the splits of their folders, and add splits that no table lists."""
    if not layout.has_splits:
        return rows
    splits = {_key(layout.tree.root.joinpath(*at)): p.split for at, p in layout.places.items()}

    def folder_split(row: Row) -> str:
        return splits.get(_key(row.source.parent), "") if isinstance(row.source, Path) else ""

    listed = {folder_split(row) for row in rows}
    rows = [row._replace(split=row.split or folder_split(row)) for row in rows]
    listed |= {row.split for row in rows}
    rest = Layout(layout.tree, {at: p for at, p in layout.places.items() if p.split not in listed})
    if rest.has_classes:
        rest, levels = choose_classes([rest], hints)
        rows += [row for row in rest.rows(levels, keep_loose=False) if row.name]
    return rows


def _split_by_tables(
    rows: list[Row], lists: list[LabelTable]
) -> tuple[list[Row], list[LabelTable]]:
    """Take the splits from lists such as train.txt and test.txt, where the folders have none."""
    splits: dict[str, str] = {}
    for table in lists:
        with suppress(InputError):  # A table with unknown split names is reported as unused.
            splits |= {_key(row.source): row.split for row in table.rows(None) if row.split}
    if not {"train"} < set(splits.values()):
        return rows, []
    return [row._replace(split=splits.get(_key(row.source), "")) for row in rows], lists


def _named(listing: Listing, beside: list[Path], hints: Hints) -> tuple[Listing, Path | None]:
    """Return the listing with its final class names, and the file that gave them, if any."""
    if not (hints.labels and listing.classes):
        return listing, None
    from_folders, file = listing.label_source.startswith(FOLDERS), hints.options.class_names
    if not (file or from_folders):
        listing = in_numeric_order(in_one_spelling(listing, hints))
        file = find_names_file(listing, beside, hints)
    return with_names(listing, file, from_folders) if file else listing, file


def _key(file: object) -> str:
    """Return a normalised absolute path, so that two spellings of one path compare equal."""
    return os.path.abspath(str(file))  # noqa: PTH100 (resolving links would read the disk)


def _report_pictures(tree: Tree, rows: list[Row], reason: str) -> None:
    """Note how many of the folder's images are in no row, and where they lie."""
    used = {row.source for row in rows}
    left = [(at, file) for at, files in tree.pictures.items() for file in files if file not in used]
    if left:  # A table may spell the same path in another way.
        keys = set(map(_key, used))
        left = [(folder, file) for folder, file in left if _key(file) not in keys]
    if counts := Counter(f"{folder[0]}/" if folder else "the top folder" for folder, _ in left):
        places = some(f"{count:,} in {place}" for place, count in counts.most_common())
        progress.note(f"Left out {len(left):,} pictures that {reason}: {places}.")


def _report_files(tree: Tree, files: list[Path]) -> None:
    """Note the unused files that could hold labels or class names."""
    if files := [file for file in files if not DOCUMENTS.fullmatch(file.name)]:
        names = map(tree.relative, sorted(files, key=lambda file: (len(file.parts), file)))
        progress.note(
            f"Did not use {some(names, 8)}. If such a file holds the labels, pass it as --data; if "
            "it names the classes, as --class-names."
        )
