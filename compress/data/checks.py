"""Finding the pictures that cannot be used, before the long work."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from compress import progress
from compress.data.decode import decode
from compress.data.source import Source
from compress.data.splits import Split
from compress.errors import InputError, some
from compress.parallel import cores, each_chunk

UNREADABLE_LIMIT = 0.05
SECONDS_A_FILE, SECONDS_A_BYTE = 2e-4, 2e-8  # to decode and hash it on one core
CHECKING_SHARE, FEWEST_DRAWN = 0.03, 8000


def checkable(split: Split, seconds: float) -> int:
    """How many pictures like these a command of this length can afford to check."""
    sizes = [_size(file) or 0 for file in split.files[:: len(split) // 64 + 1]]
    each = SECONDS_A_FILE + SECONDS_A_BYTE * sum(sizes) / len(sizes)
    return max(FEWEST_DRAWN, round(CHECKING_SHARE * seconds * cores() / each))


def readable(*splits: Split) -> list[Split]:
    def problems(chunk: Sequence[Source]) -> list[tuple[Source, str]]:
        return [(file, problem) for file in chunk if (problem := _problem(file))]

    files = [file for split in splits for file in split.files]
    broken = dict(chain(*each_chunk(problems, files, 256, "Checking images")))
    for split in splits:
        own = [file for file in split.files if file in broken] if broken else []
        if len(own) > max(1, UNREADABLE_LIMIT * len(split)) or 0 < len(own) == len(split):
            raise InputError(
                f"{len(own)} of {len(split)} images cannot be read: {some(own)}. Convert them to "
                f"JPEG or PNG, or remove them.\n{broken[own[0]]}"
            )
    if broken:
        progress.note(f"Skipped {len(broken)} unreadable images: {some(broken, 20)}.")
    return [
        split.take([at for at, file in enumerate(split.files) if file not in broken])
        for split in splits
    ]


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
