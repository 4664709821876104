"""Turning raw labels into class names: their spelling, their order, and a file of names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from compress.data.columns import plain
from compress.data.hints import Fit, Hints
from compress.data.splits import Listing, loosely
from compress.data.text import DELIMITERS, Text, read_text
from compress.errors import InputError, some
from compress.runtime import progress

NAMES_FILE = re.compile(
    r"((.*(classes|names|categories|id2label|(label|class|cat).*(map|name|ind)).*|labels)"
    r"\.(txt|csv|tsv|json))|.*\.names",
    re.IGNORECASE,
)
LARGEST_NAMES_FILE = 5_000_000


def in_one_spelling(listing: Listing, hints: Hints) -> Listing:
    """Merge labels that differ only in letter case, such as `Cat` and `cat`.

    They stay apart if the data's list of classes or the model has both.
    """
    counts = Counter(name for split in listing.splits.values() for name in split.names if name)
    spellings = defaultdict(list)
    for name, _ in counts.most_common():
        spellings[loosely(name)].append(name)
    stated = set(listing.order)
    clashes = [names for names in spellings.values() if len(names) > 1 and set(names) - stated]
    clashes = [names for names in clashes if hints.fit(names) != Fit.NAMES]
    if not clashes or hints.fit(sorted(counts)):
        return listing
    if not hints.fit(sorted(counts.keys() - {name for names in clashes for name in names[1:]})):
        clashes = [
            names for names in clashes if len(names[0]) > 1
        ]  # `A` and `a` may both be classes.
    if clashes:
        progress.note(
            f"Read labels that differ only in letter case as one class: "
            f"{some(' and '.join(names) for names in clashes)}. To keep them apart, list both in "
            "a --class-names file."
        )
    renames: dict[str, str] = {}
    for names in clashes:
        spelling = next((name for name in names if name in stated), names[0])
        renames |= dict.fromkeys(names, spelling)
    return listing.renamed(renames)


def in_numeric_order(listing: Listing) -> Listing:
    """Order classes that are numbers by their value, so that 2 comes before 10."""
    if listing.order or not all(name.isdecimal() for name in listing.classes):
        return listing
    return Listing(listing.splits, sorted(listing.classes, key=int), listing.label_source)


def find_names_file(listing: Listing, files: Iterable[Path], hints: Hints) -> Path | None:
    """Return the file that names the listing's numbered classes, if just one set of names fits."""
    labels = listing.classes
    if not labels or not all(label.isdecimal() for label in labels):
        return None
    found = {}
    for file in files:
        if NAMES_FILE.fullmatch(file.name):
            with suppress(InputError, OSError):  # The file is then reported as unused.
                names = read_names(file, labels)
                found[tuple(names[label] for label in labels)] = file
    if len(found) != 1 or hints.fit(labels) == Fit.NAMES:  # A model's names may be numbers.
        return None
    return found.popitem()[1]


def with_names(listing: Listing, file: Path, from_folders: bool) -> Listing:
    """Rename the classes as `file` says. Classes from numbered folders keep their sorted order."""
    names = read_names(file, listing.classes)
    is_list = all(label == name for label, name in names.items())
    if from_folders and not is_list:
        names = {label: names[label] for label in listing.classes}
    label_source = f"{listing.label_source}, named by {file.name}"
    return Listing(listing.renamed(names).splits, list(names.values()), label_source)


def read_names(file: Path, labels: list[str]) -> dict[str, str]:
    """Return the name of each label, in class order. Raise InputError if the file lacks one."""
    if not file.is_file() or file.stat().st_size > LARGEST_NAMES_FILE:
        raise InputError(f"--class-names takes a text, CSV or JSON file up to 5 MB, not {file}.")
    text = read_text(file)
    text.require_known_letters(text.content)
    for names in _readings(text, labels):
        if set(labels) <= names.keys() and all(names.values()):
            keys = sorted(names, key=int) if all(map(str.isdecimal, names)) else list(names)
            uses = Counter(names.values())  # Two classes of one name must not become one.
            return {k: names[k] if uses[names[k]] == 1 else f"{names[k]} ({k})" for k in keys}
    raise InputError(
        f"{file} does not name all of the data's labels, which are {some(labels)}. Write one name "
        "a line in the order of their numbers, or a label and its name on each line."
    )


def _readings(text: Text, labels: list[str]) -> Iterable[dict[str, str]]:
    """Yield each way in which the file could map labels to names."""
    if text.file.suffix.lower() != ".json":
        lines = [line.strip() for line in text.content.splitlines() if line.strip()]
        tables = [text.cells(delimiter) for delimiter in DELIMITERS]
    elif isinstance(content := text.json(), dict):
        content = content["id2label"] if isinstance(content.get("id2label"), dict) else content
        pairs = [[key, str(name)] for key, name in content.items() if isinstance(name, str | int)]
        lines, tables = [], [pairs]
    else:
        listed = content if isinstance(content, list) else []
        lines, tables = [name for name in listed if isinstance(name, str)], []
    yield {name: name for name in lines}
    for rows in tables:
        for column, keys in enumerate(zip(*rows, strict=True)):
            if set(labels) <= set(keys):
                yield _paired(rows, column, labels)
    if not any(rows and len(rows[0]) > 1 and rows[-1][0].isdecimal() for rows in tables[:-1]):
        lines = lines[1:] if lines and plain(lines[0]) in ("name", "classname", "label") else lines
        for first in (0, 1):
            yield {str(number): name for number, name in enumerate(lines, first)}


def _paired(rows: list[list[str]], column: int, labels: list[str]) -> dict[str, str]:
    """Pair the labels in `column` with the first other column that is not all whole numbers."""
    first = rows[0][column]
    if first not in labels and not re.search(r"\d", first):  # The first row is a header.
        rows = rows[1:]
    for at, cells in enumerate(zip(*rows, strict=True)):
        if at != column and not all(map(str.isdecimal, cells)):
            return {row[column]: row[at] for row in rows}
    return {}
