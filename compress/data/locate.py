"""Finding the picture that a cell of a table names, by its path, its file name or its id."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from compress.data.columns import whole_number
from compress.data.files import Folder, Tree, scan
from compress.data.splits import SPLIT_NAMES, loosely, split_named
from compress.errors import InputError, some


class Match(NamedTuple):
    file: Path
    folder: Folder

    @property
    def split(self) -> str:
        return next(filter(None, map(split_named, self.folder)), "")


class PictureIndex:
    """The pictures under a folder, by name. The folder is walked only if a name is looked up."""

    def __init__(self, root: Path, tree: Tree | None = None) -> None:
        self.root, self._tree = root, tree

    @cached_property
    def _by_name(self) -> dict[str, list[Match]]:
        found = defaultdict(list)
        for folder, files in (self._tree or scan(self.root)).pictures.items():
            for file in files:
                for name in {file.name, file.stem}:
                    found[loosely(name)].append(Match(file, folder))
        return found

    def matches(self, cell: str) -> list[Match]:
        """Return the pictures of this name whose folders end most like those in the cell."""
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
        """Return each row's picture. One that is missing gets a path that fails to open later."""
        found = [self.matches(row[column]) for row in rows]
        if any(len(matches) > 1 for matches in found):
            # Ids often start again in each split, and in each class folder.
            splits = {match.split for matches in found for match in matches}
            own = split_named(table.stem) or split_named(table.parent.name)
            found = [_narrowed(*pair, own, splits) for pair in zip(found, rows, strict=True)]
        for matches, row in zip(found, rows, strict=True):
            if len(matches) > 1:
                raise InputError(
                    f"{row[column]!r} in {table} could be any of "
                    f"{some(match.file for match in matches)}. Name the folder that holds its "
                    "pictures with --image-folder, or write whole paths in the table."
                )
        return [
            matches[0].file if matches else joined(self.root, row[column])
            for matches, row in zip(found, rows, strict=True)
        ]


def _narrowed(matches: list[Match], row: list[str], own: str, splits: set[str]) -> list[Match]:
    stated = next((SPLIT_NAMES[c.lower()] for c in row if c.lower() in SPLIT_NAMES), own)
    if wanted := next((split for split in (stated, "train") if split and split in splits), None):
        matches = [match for match in matches if match.split in (wanted, "")]
    return [match for match in matches if match.file.parent.name in row] or matches


def joined(base: Path, cell: str) -> Path:
    return base / cell.replace("\\", "/")


def exists(base: Path, cell: str) -> bool:
    return os.path.isfile(joined(base, cell))  # noqa: PTH113 (a cell may be too long for a name)
