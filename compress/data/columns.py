"""Choosing the columns of labels and splits in a table, whatever its file format."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compress.data.folders import one_to_one
from compress.data.hints import Hints
from compress.data.source import Source
from compress.data.splits import SPLIT_NAMES, UNLABELLED, Row
from compress.errors import InputError, did_you_mean, some

LABEL_HEADERS = "label", "labels", "class", "classname", "classid", "category", "target"
SPLIT_HEADERS = "split", "set", "subset"
MIN_IDS, ID_SHARE = 10, 0.9
ONE_HOT_SHARE = 0.9


@dataclass(frozen=True)
class LabelTable:
    """A table that lists images, with its other columns as text."""

    file: Path
    pictures: list[Source]
    columns: dict[str, list[str]]  # by header, or by number if there is none
    orders: dict[str, list[str]] = field(default_factory=dict)  # the classes that a column states
    split: str = ""  # as its file's name gives it

    def headed(self, names: Iterable[str]) -> list[str]:
        """Return the columns that have one of these headers, however it is capitalised."""
        return [head for name in names for head in self.columns if plain(head) == plain(name)]

    def split_column(self) -> str | None:
        """Return the column that gives each row's split, found by its header or by its values."""
        others = (head for head in self.columns if plain(head) not in LABEL_HEADERS)
        by_values = (h for h in others if all(c.lower() in SPLIT_NAMES for c in self.columns[h]))
        return next(iter(self.headed(SPLIT_HEADERS) or by_values), None)

    def candidates(self) -> list[str]:
        """Return the columns that could hold the classes."""
        if headed := self.headed(LABEL_HEADERS[:2])[:1] or self.headed(LABEL_HEADERS):
            return headed
        splits = self.split_column()
        others = {head: cells for head, cells in self.columns.items() if head != splits}
        filled = [head for head in others if any(others[head])]
        return [head for head in filled if head in self.orders or not _are_ids(others[head])]

    def rows(self, column: str | None) -> list[Row]:
        """Return each image with its split and its label from `column`, or no label for None."""
        labels = self.columns[column] if column else [UNLABELLED] * len(self.pictures)
        if column not in self.orders:
            labels = list(map(whole_number, labels))
        splits = [self.split] * len(self.pictures)
        if (head := self.split_column()) and head != column:
            splits = list(map(self._split, self.pictures, self.columns[head]))
        return list(map(Row, self.pictures, labels, splits))

    def _split(self, picture: Source, cell: str) -> str:
        """Return the split that a cell names, or else the file's.

        Raise InputError if neither does.
        """
        if split := SPLIT_NAMES.get(cell.lower(), self.split):
            return split
        raise InputError(
            f"{self.file} puts {picture} in the split {cell!r}. Write train, val or test."
        )


def plain(header: str) -> str:
    """Return a header in lower case without spaces or punctuation, for comparison."""
    return re.sub(r"[\W_]", "", header.lower())


def whole_number(label: str) -> str:
    """Turn 2.0 or 2.00e+00 into 2. Leave 2.000 as it is, since it may mean two thousand."""
    if re.fullmatch(r"\d(\.\d+)?[eE]\+0\d", label) and float(label).is_integer():
        return str(int(float(label)))
    return re.sub(r"^(\d+)[.,](?!000$)0+$", r"\1", label)


def _are_ids(cells: Sequence[str]) -> bool:
    """Return whether the cells are many and nearly all different, as ids and captions are."""
    return len(cells) >= MIN_IDS and len(set(cells)) > ID_SHARE * len(cells)


def with_one_hot_folded(table: LabelTable) -> LabelTable:
    """Replace columns of 0 and 1, one for each class, with one column of class names."""
    unique = {head: set(map(whole_number, set(cells))) for head, cells in table.columns.items()}
    marks = {head: cells for head, cells in table.columns.items() if unique[head] <= {"0", "1"}}
    if len(marks) < 2 or table.headed(LABEL_HEADERS[:2]) or set(table.candidates()) - marks.keys():
        return table
    rows = zip(*(map(whole_number, cells) for cells in marks.values()), strict=True)
    marked = [[head for head, cell in zip(marks, row, strict=True) if cell == "1"] for row in rows]
    if sum(len(heads) == 1 for heads in marked) < ONE_HOT_SHARE * len(marked):
        return table
    classes = [head for head in marks if plain(head) not in ("unlabeled", "unlabelled")]
    labels = [heads[0] if len(heads) == 1 and heads[0] in classes else "" for heads in marked]
    others = {head: cells for head, cells in table.columns.items() if head not in marks}
    return replace(table, columns={**others, "label": labels}, orders={"label": classes})


def label_columns(tables: list[LabelTable], hints: Hints) -> list[str | None]:
    """Return each table's column of labels, or None where it has none."""
    if not hints.labels:
        return [None] * len(tables)
    main = next((table for table in tables if table.split == "train"), tables[0])
    chosen = _label_column(main, tables, hints)

    def column(table: LabelTable) -> str | None:
        """Return the heading of this table's labels, or None if it has no real ones."""
        if not chosen or not (same := table.headed([chosen])):
            # Kaggle's test.csv has the columns of train.csv, less the labels. A column that the
            # user named is never replaced by a guess.
            is_bare = table.columns.keys() <= main.columns.keys() or hints.options.label_column
            return None if is_bare else _label_column(table, [table], hints)
        # A test set whose answers are secret may give every image the same label.
        is_filler = table.split == "test" != main.split and len(set(table.columns[same[0]])) == 1
        return None if is_filler and same[0] not in table.orders else same[0]

    return list(map(column, tables))


def _label_column(table: LabelTable, tables: list[LabelTable], hints: Hints) -> str | None:
    """Return the table's column of labels, or None.

    Raise InputError if several could be it. Of equivalent columns, such as class_id and class_name,
    the one with names is preferred.
    """
    if stated := hints.options.label_column:
        if found := [stated] if stated in table.columns else table.headed([stated]):
            return found[0]
        raise InputError(
            f"{table.file} has no column {stated!r} for --label-column. Beside the pictures it has "
            f"{some(table.columns, 20) or 'none'}.{did_you_mean(stated, table.columns)}"
        )
    classes = {
        head: sorted({cell for each in tables for cell in each.columns.get(head, ())} - {""})
        for head in table.candidates()
    }
    heads = [head for head in classes if len(classes[head]) > 1] or list(classes)
    if len(heads) > 1:
        ordered = {head: table.orders.get(head, classes[head]) for head in heads}
        heads = hints.fitting(ordered) or heads
    heads.sort(key=lambda head: all(name.isdecimal() for name in classes[head]))
    if all(_are_equivalent(table.columns[heads[0]], table.columns[head]) for head in heads[1:]):
        return heads[0] if heads else None
    flags = (
        f"\n  --label-column {head!r} gives {len(classes[head])}: {some(classes[head], 4)}"
        for head in heads[:20]
    )
    raise InputError(
        f"{table.file} has several columns that could hold the classes, and a picture can have "
        f"only one class. Head the right one `label`, or choose it:{''.join(flags)}"
    )


def _are_equivalent(one: list[str], other: list[str]) -> bool:
    """Return whether two columns divide the rows into the same classes."""
    repeats = 1 < len(set(one)) < len(one)  # Otherwise any two columns would match.
    return repeats and one_to_one(list(zip(one, other, strict=True)))
