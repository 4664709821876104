"""Where a picture's bytes lie: in a file of its own, or in a scratch file with many others."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock


class Spool:
    """For pictures that come from a table or a `Dataset`, which are slow to read at random."""

    def __init__(self, scratch: Path | None) -> None:
        self._file = TemporaryFile(dir=scratch)  # noqa: SIM115 (it lives as long as we do)
        self._lock = Lock()

    def add(self, name: str, content: bytes) -> "Spooled":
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
    spool: Spool
    name: str
    offset: int
    size: int

    def read_bytes(self) -> bytes:
        return self.spool.read(self.offset, self.size)

    def __str__(self) -> str:
        return self.name


Source = Path | Spooled


def names_of(files: Iterable[Source]) -> list[str]:
    """For a digest. A file's name need not be valid Unicode."""
    return [ascii(str(file)) for file in files]
