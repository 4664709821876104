"""Walking a folder, and telling its images from its other files."""

import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from PIL import Image

from compress.errors import InputError

# Pillow cannot open these formats. They must be reported as unreadable, not silently ignored.
UNSUPPORTED_SUFFIXES = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"}
# Pillow registers these, but what they hold is arrays or video.
CONTAINER_FORMATS = {"BUFR", "GRIB", "HDF5", "MPEG"}
COMMON_FORMATS = "JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF"
IGNORED_PREFIXES = ".", "__MACOSX", "Thumbs.db", "desktop.ini"

Folder = tuple[str, ...]  # the names that lead to it from the root


@dataclass(frozen=True)
class Tree:
    """Every file under `root`, apart from hidden files and those that operating systems add."""

    root: Path
    pictures: dict[Folder, list[Path]] = field(default_factory=dict)
    others: list[Path] = field(default_factory=list)

    def relative(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()


def scan(root: Path) -> Tree:
    """List all that is under `root`, following links. Raise InputError if they form a loop."""
    tree = Tree(root)
    for folder, file, is_picture in _walk(root, (), [root.resolve()]):
        (tree.pictures.setdefault(folder, []) if is_picture else tree.others).append(file)
    return tree


def _walk(path: Path, folder: Folder, visiting: list[Path]) -> Iterator[tuple[Folder, Path, bool]]:
    """Yield each file with its folder and whether it is an image, in order of names.

    `visiting` holds the resolved folders that lead here, to detect loops of links.
    """
    with os.scandir(path) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(IGNORED_PREFIXES):
            continue
        file = path / entry.name
        if entry.is_symlink():
            refuse_loop(file, visiting)
        if entry.is_dir():
            yield from _walk(file, (*folder, entry.name), [*visiting, file.resolve()])
        else:
            is_picture = has_image_suffix(entry.name) or (entry.is_file() and _is_picture(file))
            yield folder, file, is_picture


def refuse_loop(link: Path, visiting: list[Path]) -> None:
    """Raise InputError if `link` leads to itself, or back into a folder that is being walked."""
    try:
        link.stat()
        loops = link.is_dir() and any(each.is_relative_to(link.resolve()) for each in visiting)
    except OSError as error:
        loops = error.errno == errno.ELOOP
    if loops:
        raise InputError(f"The symbolic link {link} leads round in a loop. Remove or correct it.")


def has_image_suffix(name: str | Path) -> bool:
    stem, dot, suffix = os.fspath(name).rpartition(".")
    return bool(stem) and dot + suffix.lower() in _image_suffixes()


@cache
def _image_suffixes() -> set[str]:
    formats, readable = Image.registered_extensions(), Image.OPEN.keys() - CONTAINER_FORMATS
    return {suffix for suffix in formats if formats[suffix] in readable} | UNSUPPORTED_SUFFIXES


def _is_picture(file: Path) -> bool:
    """Return whether the file's contents are in a common image format, whatever its name."""
    try:
        with Image.open(file, formats=COMMON_FORMATS):
            return True
    except (OSError, Image.DecompressionBombError):
        return False
