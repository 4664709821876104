"""Finding the pictures that cannot be used, before the long work."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compress.data.decode import decode
from compress.data.source import Source, spooled
from compress.data.splits import Split
from compress.errors import InputError, some
from compress.runtime import progress, step_cache
from compress.runtime.parallel import cores, each_chunk

UNREADABLE_LIMIT = 0.05
SECONDS_A_FILE, SECONDS_A_BYTE = 2e-4, 2e-8  # to decode and hash it on one core
CHECKING_SHARE, FEWEST_DRAWN = 0.03, 8000
UNREADABLE = bytes(8)
FINGERPRINT_FILES = 4


class Checked(NamedTuple):
    split: Split
    hashes: np.ndarray  # of each file's bytes, as a uint64

    def where(self, kept: np.ndarray) -> "Checked":
        return Checked(self.split.take(np.flatnonzero(kept)), self.hashes[kept])


def checkable(split: Split, seconds: float) -> int:
    """How many pictures like these a command of this length can afford to check."""
    sizes = [_size(file) or 0 for file in split.files[:: len(split) // 64 + 1]]
    each = SECONDS_A_FILE + SECONDS_A_BYTE * sum(sizes) / len(sizes)
    return max(FEWEST_DRAWN, round(CHECKING_SHARE * seconds * cores() / each))


def readable(split: Split, scratch: Path | None = None) -> Checked:
    """What is found is kept in `scratch`, so that a resumed run need not read it all again."""
    files = spooled(split.files, scratch)
    hashes = b"".join(each_chunk(partial(_remembered, scratch), files, 256, "Checking images"))
    checked = Checked(Split(files, split.names), np.frombuffer(hashes, np.uint64))
    if broken := checked.where(checked.hashes == 0).split.files:
        if len(broken) > max(1, UNREADABLE_LIMIT * len(split)) or len(broken) == len(split):
            raise InputError(
                f"{len(broken)} of {len(split)} images cannot be read: {some(broken)}. Convert "
                f"them to JPEG or PNG, or remove them.\n{_problem(broken[0])}"
            )
        progress.note(f"Skipped {len(broken)} unreadable images: {some(broken, 20)}.")
    return checked.where(checked.hashes != 0)


def unseen(held_out: Checked, name: str, *earlier: np.ndarray) -> Checked:
    """Without the files whose hashes came `earlier`, which would flatter a model."""
    is_copy = np.isin(held_out.hashes, np.concatenate(earlier))
    if copies := held_out.where(is_copy).split.files:
        if is_copy.all():
            raise InputError(
                f"Every {name} image is a copy of one in another split. Leave {name} out."
            )
        progress.note(
            f"Left out {len(copies)} {name} images that are copies of others in an earlier split: "
            f"{some(sorted(map(str, copies)))}."
        )
    return held_out.where(~is_copy)


def possible_twins(files: Collection[Source], among: Iterable[Source]) -> np.ndarray:
    """The hashes of those that have the size of one of `files`. The others are not read."""
    sizes = {_size(file) for file in files}
    return np.frombuffer(b"".join(_hash(file) for file in among if _size(file) in sizes), np.uint64)


def fingerprint(files: Sequence[Source]) -> str:
    """Return the hashes of a few of these files, by which `includes` can recognise their data."""
    return b"".join(map(_hash, files[:FINGERPRINT_FILES])).hex()


def includes(checked: Checked, recorded: str) -> bool:
    """Return whether any file of a `fingerprint` is among these."""
    hashes = np.frombuffer(bytes.fromhex(recorded), np.uint64)
    return bool(np.isin(hashes, checked.hashes).any())


def _remembered(scratch: Path | None, files: Sequence[Source]) -> bytes:
    record = None
    if scratch and all(isinstance(file, Path) for file in files):
        record = scratch / "checked" / step_cache.digest([*map(_stamp, files)])
        if record.exists() and len(found := record.read_bytes()) == len(UNREADABLE) * len(files):
            return found
    found = b"".join(UNREADABLE if _problem(file) else _hash(file) for file in files)
    if record and UNREADABLE not in found:  # A failure to read may pass.
        record.parent.mkdir(exist_ok=True)
        record.write_bytes(found)
    return found


def _stamp(file: Source) -> list[object] | None:
    """It changes with the file's bytes, even under a tool that restores the modification time."""
    assert isinstance(file, Path)
    with suppress(OSError):
        found = file.stat()
        return [ascii(file), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]
    return None


def _hash(file: Source) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()[: len(UNREADABLE)]


def _size(file: Source) -> int | None:
    with suppress(OSError):
        return file.stat().st_size if isinstance(file, Path) else file.size
    return None


def _problem(file: Source) -> str:
    try:
        decode(file, at_least=8)
    except InputError as error:
        return str(error)
    return ""
