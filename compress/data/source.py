"""Where an image's bytes lie: in its own file, in a table or `Dataset`, or in a scratch file."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock

from compress.runtime import progress


@dataclass(frozen=True, slots=True)
class Item:
    """An image in a table or `Dataset`.

    Such images are fast to read only in order, from one thread.
    """

    container: str
    index: int
    read: Callable[[int], bytes]

    def read_bytes(self) -> bytes:
        return self.read(self.index)

    @property
    def size(self) -> int:
        return len(self.read_bytes())

    @property
    def name(self) -> str:
        return str(self).rpartition(os.sep)[2]

    def __str__(self) -> str:
        return f"{self.container}[{self.index}]"


class Spool:
    """An append-only scratch file that any thread may read at any offset."""

    def __init__(self, scratch: Path | None) -> None:
        self._file = TemporaryFile(dir=scratch)  # noqa: SIM115 (`__del__` closes it)
        self._lock = Lock()

    def add(self, name: str, content: bytes) -> "Spooled":
        """Append `content`, and return a handle that reads it back."""
        with self._lock:
            return Spooled(self, name, self._file.seek(0, 2), self._file.write(content))

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def __del__(self) -> None:
        self._file.close()


@dataclass(frozen=True, slots=True)
class Spooled:
    """An image whose bytes lie in a `Spool`."""

    spool: Spool
    name: str
    offset: int
    size: int

    def read_bytes(self) -> bytes:
        return self.spool.read(self.offset, self.size)

    def __str__(self) -> str:
        return self.name


Source = Path | Item | Spooled


def spooled(files: list[Source], scratch: Path | None) -> list[Source]:
    """Return the files with each `Item` replaced by a copy in a scratch file, for random access."""
    items = {file for file in files if isinstance(file, Item)}
    if not items:
        return files
    spool, in_order = Spool(scratch), sorted(items, key=lambda item: (item.container, item.index))
    copies: dict[Source, Source] = {
        item: spool.add(str(item), item.read_bytes())
        for item in progress.track(in_order, "Copying images")
    }
    return [copies.get(file, file) for file in files]


def names_of(files: Iterable[Source]) -> list[str]:
    """Return the files' names in a form that can go into a digest."""
    return [ascii(str(file)) for file in files]
