"""Finding unreadable and duplicate images before the long work starts."""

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
SECONDS_PER_FILE, SECONDS_PER_BYTE = 2e-4, 2e-8  # to decode and hash an image on one core
CHECKING_SHARE, MIN_SAMPLE_SIZE = 0.03, 8000
UNREADABLE = bytes(8)  # stands in for the hash of a file that cannot be decoded
FINGERPRINT_FILES = 4


class Checked(NamedTuple):
    """A split whose files were read, with a hash of each file."""

    split: Split
    hashes: np.ndarray  # of each file's bytes, as a uint64

    def where(self, mask: np.ndarray) -> "Checked":
        """Return the images that a boolean mask selects."""
        return Checked(self.split.take(np.flatnonzero(mask)), self.hashes[mask])


def checkable(split: Split, seconds: float) -> int:
    """Estimate how many images like these can be checked in a small share of `seconds`."""
    sizes = [_size(file) or 0 for file in split.files[:: len(split) // 64 + 1]]
    each = SECONDS_PER_FILE + SECONDS_PER_BYTE * sum(sizes) / len(sizes)
    return max(MIN_SAMPLE_SIZE, round(CHECKING_SHARE * seconds * cores() / each))


def readable(split: Split, scratch: Path | None = None) -> Checked:
    """Decode and hash every image, and return those that can be read.

    Raise InputError if too many cannot. The hashes are cached in `scratch`, so that a resumed run
    need not read the files again.
    """
    files = spooled(split.files, scratch)
    hashes = b"".join(each_chunk(partial(_cached_hashes, scratch), files, 256, "Checking images"))
    checked = Checked(Split(files, split.names), np.frombuffer(hashes, np.uint64))
    if broken := checked.where(checked.hashes == 0).split.files:
        if len(broken) > max(1, UNREADABLE_LIMIT * len(split)) or len(broken) == len(split):
            raise InputError(
                f"{len(broken)} of {len(split)} images cannot be read: {some(broken)}. Convert "
                f"them to JPEG or PNG, or remove them.\n{_decode_error(broken[0])}"
            )
        progress.note(f"Skipped {len(broken)} unreadable images: {some(broken, 20)}.")
    return checked.where(checked.hashes != 0)


def unseen(held_out: Checked, name: str, *earlier: np.ndarray) -> Checked:
    """Return the held-out images that are not copies of images in an earlier split.

    Copies would inflate the accuracy. `earlier` holds those splits' hashes. Raise InputError if
    every image is a copy.
    """
    is_copy = np.isin(held_out.hashes, np.concatenate(earlier))
    copies = held_out.where(is_copy).split.files
    if copies and is_copy.all():
        raise InputError(f"Every {name} image is a copy of one in another split. Leave {name} out.")
    if copies:
        progress.note(
            f"Left out {len(copies)} {name} images that are copies of others in an earlier split: "
            f"{some(sorted(map(str, copies)))}."
        )
    return held_out.where(~is_copy)


def possible_copies(files: Collection[Source], among: Iterable[Source]) -> np.ndarray:
    """Return the hashes of the files in `among` that could be copies of one of `files`.

    Only files whose size matches are read.
    """
    sizes = {_size(file) for file in files}
    return np.frombuffer(b"".join(_hash(file) for file in among if _size(file) in sizes), np.uint64)


def fingerprint(files: Sequence[Source]) -> str:
    """Return the hashes of a few of these files, by which `includes` can recognise their data."""
    return b"".join(map(_hash, files[:FINGERPRINT_FILES])).hex()


def includes(checked: Checked, recorded: str) -> bool:
    """Return whether `checked` holds any of the files in a recorded `fingerprint`."""
    hashes = np.frombuffer(bytes.fromhex(recorded), np.uint64)
    return bool(np.isin(hashes, checked.hashes).any())


def _cached_hashes(scratch: Path | None, files: Sequence[Source]) -> bytes:
    """Return the files' hashes end to end, from the cache in `scratch` if no file has changed."""
    record = None
    if scratch and all(isinstance(file, Path) for file in files):
        record = scratch / "checked" / step_cache.digest([*map(_stamp, files)])
        if record.exists() and len(found := record.read_bytes()) == len(UNREADABLE) * len(files):
            return found
    found = b"".join(UNREADABLE if _decode_error(file) else _hash(file) for file in files)
    if record and UNREADABLE not in found:  # A read error may be temporary, so it is not cached.
        record.parent.mkdir(exist_ok=True)
        record.write_bytes(found)
    return found


def _stamp(file: Source) -> list[object] | None:
    """Return file metadata that changes with the contents, even if the mtime is restored."""
    assert isinstance(file, Path)
    with suppress(OSError):
        found = file.stat()
        return [ascii(file), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]
    return None


def _hash(file: Source) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()[: len(UNREADABLE)]


def _size(file: Source) -> int | None:
    """Return the file's size in bytes, or None if it cannot be read."""
    with suppress(OSError):
        return file.stat().st_size if isinstance(file, Path) else file.size
    return None


def _decode_error(file: Source) -> str:
    """Return why the file cannot be decoded, or "" if it can."""
    try:
        decode(file, at_least=8)
    except InputError as error:
        return str(error)
    return ""
