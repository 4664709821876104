"""Finding the pictures that cannot be used, before the long work."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from compress import progress
from compress.data.decode import decode
from compress.data.source import Source
from compress.data.splits import Split
from compress.errors import InputError, some
from compress.parallel import each_chunk

UNREADABLE_LIMIT = 0.05


def readable(split: Split) -> Split:
    def problems(chunk: Sequence[Source]) -> list[str]:
        return [_problem(file) for file in chunk]

    parts = each_chunk(problems, split.files, 256, "Checking images")
    found = [problem for part in parts for problem in part]
    broken = [file for file, problem in zip(split.files, found, strict=True) if problem]
    if len(broken) > max(1, UNREADABLE_LIMIT * len(split)) or 0 < len(broken) == len(split):
        raise InputError(
            f"{len(broken)} of {len(split)} images cannot be read: {some(broken)}. Convert them to "
            f"JPEG or PNG, or remove them.\n{next(filter(None, found))}"
        )
    if broken:
        progress.note(f"Skipped {len(broken)} unreadable images: {some(broken, 20)}.")
    return split.take([at for at, problem in enumerate(found) if not problem])


def unseen(split: Split, name: str, earlier: Iterable[Split]) -> Split:
    """Without the files that an `earlier` split holds too, which would flatter a model."""
    sizes = {_size(file) for file in split.files}
    seen = {content(file) for other in earlier for file in other.files if _size(file) in sizes}
    copied = {file for file in split.files if seen and content(file) in seen}
    if copied and len(copied) == len(split):
        raise InputError(f"Every {name} image is a copy of one in another split. Leave {name} out.")
    if copied:
        progress.note(
            f"Left out {len(copied)} {name} images that are copies of others in an earlier split: "
            f"{some(sorted(map(str, copied)))}."
        )
    return split.take([at for at, file in enumerate(split.files) if file not in copied])


def content(file: Source) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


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
