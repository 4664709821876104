"""Deciding which of the tables in a folder hold its labels."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from compress.data.columns import LABEL_HEADERS, LabelTable
from compress.data.files import Tree
from compress.data.folders import Layout, one_to_one
from compress.data.hints import Hints
from compress.data.labels import NAMES_FILE
from compress.data.locate import PictureIndex
from compress.data.manifest import SUFFIXES, NoPictures, read_manifest
from compress.data.splits import SPLIT_NAMES, split_named
from compress.errors import InputError, some

USUAL_STEMS = {*SPLIT_NAMES, "metadata", "_classes", "labels"}
# Kaggle's sample submissions hold made-up labels, and a model's predictions are not ground truth.
NOT_GROUND_TRUTH = re.compile(r"submission|prediction", re.IGNORECASE)
MAX_TABLES = 20  # In a folder with more, each one annotates a single image.


class FoundTables(NamedTuple):
    """The tables in a data folder, by what they are used for."""

    labels: list[LabelTable]  # those that give the labels
    lists: list[LabelTable]  # those that add no labels to the folders', but may give splits


def find_tables(layout: Layout, index: PictureIndex, hints: Hints) -> FoundTables:
    """Read the tables under the layout's root, and sort out those that label its images."""
    if parquets := _parquet_tables(layout, hints):
        return FoundTables(parquets, [])
    tables, errors = [], []
    for file in _text_files(layout.tree):
        try:
            table = read_manifest(file, index, hints)
            tables.append(replace(table, split=_split_of(file, layout.tree)))
        except InputError as error:
            errors.append((file, error))
    if not hints.labels or hints.options.class_depth:
        return FoundTables([], tables)
    if not layout.has_classes or hints.options.label_column:
        for file, problem in errors:
            if _is_meant_as_labels(file, problem, bool(tables)):
                raise problem
    labels = [table for table in tables if _gives_labels(table, layout, hints)]
    return FoundTables(_without_repeats(labels), tables)


def _parquet_tables(layout: Layout, hints: Hints) -> list[LabelTable]:
    """Return the Parquet tables that hold the images, or none if the image files are the data.

    A folder may have both: a Parquet repository has illustrations, and a folder of images may have
    its metadata in Parquet.
    """
    files = [file for file in layout.tree.others if file.suffix.lower() == ".parquet"]
    if not files:
        return []
    from compress.data.parquet import ParquetReader, count_pictures
    from compress.data.repository import config_files

    if loose := sum(map(len, layout.tree.pictures.values())):
        counts = {file: count for file in files if (count := count_pictures(file))}
        if sum(counts.values()) <= (loose if layout.has_classes else 0):
            return []
        files = list(counts)
    reader, chosen = ParquetReader(), config_files(layout.tree, files, hints.options.data_config)
    tables = [replace(reader.table(file), split=split) for file, split in chosen.items()]
    return [table for table in tables if table.pictures]


def _text_files(tree: Tree) -> list[Path]:
    """Return the files that could be tables of images, those with the usual names first."""
    files = [file for file in tree.others if file.suffix.lower() in SUFFIXES and file.is_file()]
    crowds = Counter(file.parent for file in files)

    def could_be_table(file: Path) -> bool:
        if _is_usual(file):
            return True
        is_deep_text = file.suffix.lower() == ".txt" and tree.relative(file).count("/") > 1
        is_other = NOT_GROUND_TRUTH.search(file.stem) or file.stem.lower().startswith(
            ("readme", "licen")
        )
        return not (is_deep_text or is_other or crowds[file.parent] > MAX_TABLES)

    return sorted(filter(could_be_table, files), key=_precedence)


def _is_usual(file: Path) -> bool:
    """Return whether the file has a name that label tables usually have, such as train.csv."""
    return file.stem.lower() in USUAL_STEMS


def _precedence(file: Path) -> tuple[bool, bool]:
    """Return a sort key that puts tables named after a split first, then other usual names."""
    return not split_named(file.stem), not _is_usual(file)


def _split_of(file: Path, tree: Tree) -> str:
    """Return the split that the file's name or its nearest folder mentions, or ""."""
    names = file.stem, *file.relative_to(tree.root).parent.parts[::-1]
    return next(filter(None, map(split_named, names)), "")


def _is_meant_as_labels(file: Path, problem: InputError, others_were_read: bool) -> bool:
    """Return whether a table that cannot be read must stop the command."""
    if isinstance(problem, NoPictures):
        return _is_usual(file) and not others_were_read and not NAMES_FILE.fullmatch(file.name)
    return _is_usual(file) or not (others_were_read or file.suffix.lower() == ".txt")


def _gives_labels(table: LabelTable, layout: Layout, hints: Hints) -> bool:
    """Return whether the table's labels are to be used, and not the names of the folders."""
    if hints.options.label_column:
        return bool(table.columns)
    columns = {head: table.columns[head] for head in table.candidates()}
    # Numbered images can match the numbers in a file of class names.
    names_classes = NAMES_FILE.fullmatch(table.file.name) and not _is_usual(table.file)
    if not columns or (names_classes and all(len(set(c)) == len(c) for c in columns.values())):
        return False
    if not layout.has_classes:
        return True
    folders = [picture.parent for picture in table.pictures if isinstance(picture, Path)]
    names = [folder.name for folder in folders]
    # If labels vary within a single folder, that folder is not a class.
    varies = any(len(set(cells)) > 1 for cells in columns.values())
    if len(set(folders)) == 1 and varies and (table.split or table.headed(LABEL_HEADERS)):
        return True
    mirrors = [h for h, c in columns.items() if one_to_one(list(zip(c, names, strict=True)))]
    if _is_usual(table.file) and table.headed(LABEL_HEADERS):
        # The table wins, unless the folders give the same classes under equally good names.
        cells = columns[next(iter(columns))]
        return not mirrors or not (cells == names or all(map(str.isdecimal, cells)))
    if mirrors:
        return False
    classes = {head: sorted(set(cells) - {""}) for head, cells in columns.items()}
    depths = {levels: layout.classes(levels) for levels in layout.choices()}
    if len(best := {key in classes for key in hints.fitting({**classes, **depths})}) == 1:
        return best.pop()
    raise InputError(
        f"The classes could be the folders in {layout.tree.root} ({some(layout.classes((1,)), 3)}) "
        f"or a column of {table.file.name} ({some(columns, 10)}). Pass --class-depth 1 for the "
        "folders, or name the column with --label-column."
    )


def _without_repeats(tables: list[LabelTable]) -> list[LabelTable]:
    """Drop tables that list the same images again, as train_folds.csv does after train.csv."""
    unique: list[LabelTable] = []
    for table in tables:
        own = set(table.pictures)
        same_split = (other for other in unique if table.split in (other.split, ""))
        overlapping = [other for other in same_split if not own.isdisjoint(other.pictures)]
        if not overlapping:
            unique.append(table)
        elif _precedence(overlapping[0].file) == _precedence(table.file):
            raise InputError(
                f"Both {overlapping[0].file} and {table.file} label the same pictures. Pass the "
                "one to use as --data, or move the other away."
            )
    return unique
