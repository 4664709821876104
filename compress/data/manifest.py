"""Reading a text file that lists pictures: CSV, TSV, `path label` lines or JSON Lines."""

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
TRIAL_ROWS = 200
ROW_NUMBER_HEADS = "", "index", "unnamed0"


class NoPictures(InputError):
    """No column of a table names pictures, so it may be about something else."""


class Trial(NamedTuple):
    """One guess at where a table names its pictures, and how many of them it finds."""

    found: int
    delimiter: str
    column: int
    base: Path | None  # where the paths start, or None if the pictures are looked up by name


def read_manifest(file: Path, index: PictureIndex, hints: Hints) -> LabelTable:
    """Read a table. Its columns are told by what they hold, so it needs no header."""
    text = read_text(file)
    cells = partial(_records if file.suffix.lower() == ".jsonl" else Text.cells, text)
    stated = hints.options.image_folder
    bases = [stated] if stated else [file.parent, file.with_suffix(""), file.parent / "images"]
    heads = {delimiter: cells(delimiter, TRIAL_ROWS) for delimiter in DELIMITERS}
    _, delimiter, column, base = trial = _best_trial(heads, [*bases, Path.cwd()], index)
    if not trial.found:
        text.require_known_letters(text.content)
        raise NoPictures(
            f"No column of {file} names pictures that exist under {index.root.resolve()}. Give "
            "each one's path or id, set off from its label by a comma, a tab or a space. If they "
            "lie elsewhere, name their folder with --image-folder."
        )
    is_found = partial(exists, base) if base else index.matches
    header, rows = _body(cells(delimiter, None), column, is_found)
    if base:
        pictures = [joined(base, row[column]) for row in rows]
    else:
        pictures = index.resolve(rows, column, file)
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
        paths = [row[column] for row in rows]
        text.require_known_letters("".join(paths + labels), "".join(filter(is_found, paths)))
    return table


def _records(text: Text, delimiter: str, lines: int | None) -> Cells:
    """Return JSON Lines as a header and rows. Every `delimiter` gives the same."""
    parsed = (text.json(line) for line in text.content.split("\n")[:lines] if line.strip())
    records = [record for record in parsed if isinstance(record, dict)]
    header = list({key: None for record in records for key in record})
    return [header, *([class_name(record.get(key), ()) for key in header] for record in records)]


def _best_trial(heads: dict[str, Cells], bases: list[Path], index: PictureIndex) -> Trial:
    """Return the guess that finds the most pictures in the first rows."""
    columns = [
        (delimiter, at, column)
        for delimiter, rows in heads.items()
        for at, column in enumerate(zip(*rows, strict=True))
    ]
    # Row numbers can match numbered pictures by chance, so they lose a tie.
    columns.sort(key=lambda each: plain(each[2][0]) in ROW_NUMBER_HEADS)
    named = [(d, at, set(filter(has_image_suffix, column))) for d, at, column in columns]
    trials = [Trial(0, ",", 0, None)] + [
        Trial(sum(exists(base, cell) for cell in cells), delimiter, at, base)
        for base in bases
        for delimiter, at, cells in named
    ]
    most_named = max((len(cells) for _, _, cells in named), default=0)
    if 2 * max(trial.found for trial in trials) <= most_named:
        for delimiter, at, column in columns:
            found = [cell for cell in column if index.matches(cell)]
            if 2 * len(found) >= len(column) - 1:  # Fewer are chance matches.
                trials.append(Trial(len(set(found)), delimiter, at, None))
    return max(trials, key=lambda trial: trial.found)


def _body(table: Cells, column: int, is_found: Callable[[str], object]) -> tuple[list[str], Cells]:
    """Return the header and the rows of pictures, without a title above or a total below."""
    cells = [row[column] for row in table]
    shapes = {
        _shape(cell) for cell in cells[:TRIAL_ROWS] if re.search(r"\d", cell) and is_found(cell)
    }
    # An id that looks like the others is a picture that is missing, and no header.
    pictures = [
        at
        for at, cell in enumerate(cells)
        if has_image_suffix(cell) or _shape(cell) in shapes or is_found(cell)
    ]
    first, last = pictures[0], pictures[-1]
    header = table[first - 1] if first else [""] * len(table[0])
    return header, [row for row in table[first : last + 1] if row[column]]


def _shape(cell: str) -> str:
    return re.sub(r"[0-9a-f]+", "0", cell)
