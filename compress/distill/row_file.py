"""A file of rows of one length, each stored under a key and a checksum. Rows are only added."""

import zlib
from collections.abc import Iterable
from typing import IO

from compress.errors import InputError

KEY_BYTES, CHECKSUM_BYTES = 16, 4


class RowFile:
    """The rows in an open file. Whatever follows a damaged row is cut off.

    The file is never mapped: it would count as memory, and a full disk would kill us.
    """

    def __init__(self, file: IO[bytes], row_bytes: int) -> None:
        self._file = file
        self._length = CHECKSUM_BYTES + KEY_BYTES + row_bytes
        self._positions: dict[bytes, int] = {}
        self._count = 0
        file.seek(0)
        while self._is_intact(record := file.read(self._length)):
            self._remember(record[CHECKSUM_BYTES : CHECKSUM_BYTES + KEY_BYTES])
        file.truncate(self._count * self._length)

    def __del__(self) -> None:
        self._file.close()

    def __contains__(self, key: bytes) -> bool:
        return key in self._positions

    def __getitem__(self, key: bytes) -> bytes:
        self._file.seek(self._positions[key] * self._length)
        if not self._is_intact(record := self._file.read(self._length)):
            raise InputError("The teacher's cache in .work is damaged. The same command resumes.")
        return record[CHECKSUM_BYTES + KEY_BYTES :]

    def add(self, rows: Iterable[tuple[bytes, bytes]]) -> None:
        """Append each pair of a key and a row."""
        self._file.seek(self._count * self._length)
        for key, row in rows:
            self._file.write(_checksum(key + row) + key + row)
            self._remember(key)
        self._file.flush()

    def _remember(self, key: bytes) -> None:
        self._positions[key] = self._count
        self._count += 1

    def _is_intact(self, record: bytes) -> bool:
        checksum, content = record[:CHECKSUM_BYTES], record[CHECKSUM_BYTES:]
        return len(record) == self._length and checksum == _checksum(content)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)
