"""Finding the image that a cell of a table names, by its path, its file name or its id."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from compress.data.columns import whole_number
from compress.data.files import Tree, scan
from compress.data.splits import SPLIT_NAMES, loosely, split_named
from compress.errors import InputError, some


class Match(NamedTuple):
    """An image file that a table's cell could refer to."""

    file: Path
    split: str  # the split that its folders name, or ""


class PictureIndex:
    """The images under a folder, by name. The folder is walked only if a name is looked up."""

    def __init__(self, root: Path, tree: Tree | None = None) -> None:
        self.root, self._tree = root, tree

    @cached_property
    def _by_name(self) -> dict[str, list[Match]]:
        """The images by file name, with and without the suffix, ignoring letter case."""
        found = defaultdict(list)
        for folder, files in (self._tree or scan(self.root)).pictures.items():
            split = next(filter(None, map(split_named, folder)), "")
            for file in files:
                for name in {file.name, file.stem}:
                    found[loosely(name)].append(Match(file, split))
        return found

    def matches(self, cell: str) -> list[Match]:
        """Return the images with the cell's file name whose folders best match the cell's path."""
        *folders, name = loosely(cell).replace("\\", "/").removeprefix("./").split("/")
        named = self._by_name.get(name) or self._by_name.get(whole_number(name), [])
        if not folders:
            return named

        def shared(match: Match) -> int:
            pairs = zip(folders[::-1], match.file.parent.parts[::-1], strict=False)
            return len(list(takewhile(lambda pair: pair[0] == loosely(pair[1]), pairs)))

        most = max(map(shared, named), default=0)
        return [match for match in named if shared(match) == most > 0]

    def resolve(self, rows: Sequence[list[str]], column: int, table: Path) -> list[Path]:
        """Return each row's image.

        Raise InputError if a row could mean several. A missing image gets a path that does not
        exist, and is later reported as unreadable.
        """
        found = [self.matches(row[column]) for row in rows]
        if any(len(matches) > 1 for matches in found):
            splits = {match.split for matches in found for match in matches}
            own = split_named(table.stem) or split_named(table.parent.name)
            found = [_narrowed(*pair, own, splits) for pair in zip(found, rows, strict=True)]
        pictures = []
        for matches, row in zip(found, rows, strict=True):
            if len(matches) > 1:
                raise InputError(
                    f"{row[column]!r} in {table} could be any of "
                    f"{some(match.file for match in matches)}. Name the folder that holds its "
                    "pictures with --image-folder, or write whole paths in the table."
                )
            pictures.append(matches[0].file if matches else joined(self.root, row[column]))
        return pictures


def _narrowed(matches: list[Match], row: list[str], own: str, splits: set[str]) -> list[Match]:
    """Keep the matches that lie in the row's split and, if there are any, in its class folder.

    Ids often start again in each split and class folder. `own` is the split of the table as a
    whole, and `splits` are those that have any match.
    """
    stated = next((SPLIT_NAMES[c.lower()] for c in row if c.lower() in SPLIT_NAMES), own)
    if wanted := next((split for split in (stated, "train") if split and split in splits), None):
        matches = [match for match in matches if match.split in (wanted, "")]
    return [match for match in matches if match.file.parent.name in row] or matches


def joined(base: Path, cell: str) -> Path:
    """Return the path that a cell names relative to `base`. Windows separators are accepted."""
    return base / cell.replace("\\", "/")


def exists(base: Path, cell: str) -> bool:
    return os.path.isfile(joined(base, cell))  # noqa: PTH113 (a cell may be too long for a name)
