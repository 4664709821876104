"""Reading a text file that lists images: CSV, TSV, `path label` lines or JSON Lines."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from compress.data.columns import LabelTable, plain, with_one_hot_folded
from compress.data.files import has_image_suffix
from compress.data.hints import Hints
from compress.data.locate import PictureIndex, exists, joined
from compress.data.splits import class_name
from compress.data.text import DELIMITERS, Cells, Text, read_text
from compress.errors import InputError

SUFFIXES = {".csv", ".tsv", ".txt", ".jsonl"}
PREVIEW_ROWS = 200
ROW_NUMBER_HEADERS = "", "index", "unnamed0"


class NoPictures(InputError):
    """No column of a table names images, so it may be about something else."""


class Guess(NamedTuple):
    """One guess at where a table names its images, and how many of them it finds."""

    found: int
    delimiter: str
    column: int
    base: Path | None  # where the paths start, or None if the images are looked up by name


def read_manifest(file: Path, index: PictureIndex, hints: Hints) -> LabelTable:
    """Read a text table of images.

    Raise NoPictures if no column names images that exist. The delimiter and the column of images
    are detected from the contents, so no header is needed.
    """
    text = read_text(file)
    cells = partial(_records if file.suffix.lower() == ".jsonl" else Text.cells, text)
    stated = hints.options.image_folder
    bases = [stated] if stated else [file.parent, file.with_suffix(""), file.parent / "images"]
    previews = {delimiter: cells(delimiter, PREVIEW_ROWS) for delimiter in DELIMITERS}
    found, delimiter, column, base = _best_guess(previews, [*bases, Path.cwd()], index)
    if not found:
        text.require_known_letters(text.content)
        raise NoPictures(
            f"No column of {file} names pictures that exist under {index.root.resolve()}. Give "
            "each one's path or id, set off from its label by a comma, a tab or a space. If they "
            "lie elsewhere, name their folder with --image-folder."
        )
    is_found = partial(exists, base) if base else index.matches
    header, rows = _body(cells(delimiter, None), column, is_found)
    paths = [row[column] for row in rows]
    pictures = [joined(base, path) for path in paths] if base else index.resolve(rows, column, file)
    columns: dict[str, list[str]] = {}
    for at, head in enumerate(header):
        if at != column:
            columns[head if head and head not in columns else str(at + 1)] = [r[at] for r in rows]
    table = LabelTable(file, list(pictures), columns)
    if not hints.options.label_column:
        table = with_one_hot_folded(table)
    if not text.is_unicode:
        heads_used = table.headed([hints.options.label_column or ""]) or table.candidates()
        labels = [cell for head in heads_used if hints.labels for cell in table.columns[head]]
        text.require_known_letters("".join(paths + labels), "".join(filter(is_found, paths)))
    return table


def _records(text: Text, delimiter: str, lines: int | None) -> Cells:
    """Return JSON Lines as a header and rows. Every `delimiter` gives the same."""
    parsed = (text.json(line) for line in text.content.split("\n")[:lines] if line.strip())
    records = [record for record in parsed if isinstance(record, dict)]
    header = list({key: None for record in records for key in record})
    return [header, *([class_name(record.get(key), ()) for key in header] for record in records)]


def _best_guess(previews: dict[str, Cells], bases: list[Path], index: PictureIndex) -> Guess:
    """Return the delimiter, column and base folder that find the most images in the first rows.

    A column of row numbers loses a tie, since it can match numbered images by chance.
    """
    columns = [
        (delimiter, at, column)
        for delimiter, rows in previews.items()
        for at, column in enumerate(zip(*rows, strict=True))
    ]
    columns.sort(key=lambda each: plain(each[2][0]) in ROW_NUMBER_HEADERS)
    named = [(d, at, set(filter(has_image_suffix, column))) for d, at, column in columns]
    guesses = [Guess(0, ",", 0, None)] + [
        Guess(sum(exists(base, cell) for cell in cells), delimiter, at, base)
        for base in bases
        for delimiter, at, cells in named
    ]
    most_named = max((len(cells) for _, _, cells in named), default=0)
    if 2 * max(guess.found for guess in guesses) <= most_named:
        for delimiter, at, column in columns:
            found = [cell for cell in column if index.matches(cell)]
            if 2 * len(found) >= len(column) - 1:  # Fewer matches than this are chance.
                guesses.append(Guess(len(set(found)), delimiter, at, None))
    return max(guesses, key=lambda guess: guess.found)


def _body(table: Cells, column: int, is_found: Callable[[str], object]) -> tuple[list[str], Cells]:
    """Return the header and the rows of images, without a title above or a total below.

    A cell that looks like the other ids counts as a missing image, not as a header.
    """
    cells = [row[column] for row in table]
    ids = (cell for cell in cells[:PREVIEW_ROWS] if re.search(r"\d", cell))
    patterns = {_id_pattern(cell) for cell in ids if is_found(cell)}
    is_picture = (has_image_suffix(c) or _id_pattern(c) in patterns or is_found(c) for c in cells)
    pictures = [at for at, found in enumerate(is_picture) if found]
    first, last = pictures[0], pictures[-1]
    header = table[first - 1] if first else [""] * len(table[0])
    return header, [row for row in table[first : last + 1] if row[column]]


def _id_pattern(cell: str) -> str:
    """Return the pattern of an id, with each run of digits or hex digits replaced by 0."""
    return re.sub(r"[0-9a-f]+", "0", cell)
