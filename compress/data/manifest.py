"""Listing a CSV or TSV of paths and labels, as spreadsheets save it."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator
from io import StringIO
from itertools import product
from pathlib import Path

from charset_normalizer import from_path

from compress.data.folders import has_image_suffix
from compress.data.splits import SPLIT_NAMES, UNLABELLED, Row
from compress.errors import InputError, some

SUFFIXES = {".csv", ".tsv", ".txt"}
LABEL_HEADS = "label", "labels", "class", "classname", "category", "target"
SPLIT_HEADS = "split", "set", "subset"
TRIAL_ROWS = 200


def manifest_rows(file: Path) -> Iterator[Row]:
    """The columns are told by what they hold, so the header may be anything, or absent."""
    text = from_path(file, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    table, base, paths = _locate(str(text or ""), file)
    pictures = [at for at, row in enumerate(table) if _names_a_picture(base, row[paths])]
    first, last = pictures[0], pictures[-1]  # A title may lie above them, and a total below.
    header = [re.sub(r"[\W_]", "", cell.lower()) for cell in table[first - 1]] if first else []
    rows = [row for row in table[first : last + 1] if row[paths]]
    columns = [at for at in range(len(rows[0])) if at != paths and any(row[at] for row in rows)]

    def headed(names: tuple[str, ...]) -> list[int]:
        return [at for name in names for at in columns if header[at : at + 1] == [name]]

    splits = headed(SPLIT_HEADS) or [
        at for at in columns if all(row[at].lower() in SPLIT_NAMES for row in rows)
    ]
    labels = headed(LABEL_HEADS)[:1] or [at for at in columns if at not in splits]
    if len(labels) > 1:
        raise InputError(
            f"{file} has several columns that could hold the classes, such as "
            f"{some(repr(rows[0][at]) for at in labels)}. Head the right one `label`."
        )
    for row in rows:
        split = row[splits[0]].lower() if splits else ""
        if splits and split not in SPLIT_NAMES:
            raise InputError(
                f"{file} puts {row[paths]} in the split {split!r}. Write train, val or test."
            )
        label = re.sub(r"^(\d+)[.,]0+$", r"\1", row[labels[0]]) if labels else UNLABELLED
        yield Row(_resolve(base, row[paths]), label, SPLIT_NAMES.get(split, ""))


def _locate(text: str, file: Path) -> tuple[list[list[str]], Path, int]:
    """The rows, the folder that paths start from and their column: whichever find most files."""
    bases = file.parent, file.parent / file.stem, file.parent / "images", Path.cwd()
    head = "".join(text.splitlines(keepends=True)[:TRIAL_ROWS])
    found = Counter(
        (delimiter, base, at)
        for delimiter, base in product(",;\t|", bases)
        for row in _table(head, delimiter, file)
        for at, cell in enumerate(row)
        if has_image_suffix(Path(cell)) and _exists(base, cell)
    )
    if not found:
        raise InputError(
            f"No column of {file} names pictures that exist. Give each one's path, with its "
            f"extension, from {file.parent.resolve()}."
        )
    (delimiter, base, column), _ = found.most_common(1)[0]
    return _table(text, delimiter, file), base, column


def _table(text: str, delimiter: str, file: Path) -> list[list[str]]:
    reader = csv.reader(StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [[cell.strip() for cell in row] for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {error}. Check its quotes.") from error
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows]


def _names_a_picture(base: Path, cell: str) -> bool:
    return has_image_suffix(Path(cell)) or _exists(base, cell)


def _exists(base: Path, cell: str) -> bool:
    return os.path.isfile(_resolve(base, cell))  # noqa: PTH113 (a cell may be too long for a name)


def _resolve(base: Path, cell: str) -> Path:
    return base / cell.replace("\\", "/")
