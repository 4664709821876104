"""Listing a folder of class folders or of bare pictures, with or without splits above them."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from PIL import Image

from compress import progress
from compress.data.splits import SPLIT_NAMES, UNLABELLED, Listing, Split
from compress.errors import InputError, as_text, some

# Pictures that Pillow cannot open must count as unreadable, and not vanish as litter does.
FOREIGN_SUFFIXES = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"}
COMMON_FORMATS = "JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF"
LITTER = ".", "__MACOSX", "Thumbs.db"
LAYOUT = (
    "Expected one folder a class, such as photos/train/cat/1.jpg or photos/cat/1.jpg; pictures "
    "with no class folders; or a CSV or Parquet file."
)


def list_folders(root: Path) -> Listing:
    folders = split_folders(root) or {"": root}
    return Listing({name: _list_split(folder) for name, folder in folders.items()})


def split_folders(root: Path) -> dict[str, Path]:
    """The folders of `root` that are splits. A class called train stands beside other classes."""
    folders: dict[str, Path] = {}
    inside = subfolders(root)
    only_splits = all(folder.name.lower() in SPLIT_NAMES for folder in inside)
    for folder in inside:
        if (name := SPLIT_NAMES.get(folder.name.lower())) and (only_splits or subfolders(folder)):
            if name in folders:
                raise InputError(f"Both {folders[name]} and {folder} name one split. Keep one.")
            folders[name] = folder
    return folders


def _list_split(folder: Path) -> Split:
    groups = subfolders(folder)
    inner = {tuple(sub.name for sub in subfolders(group)) for group in groups}
    if len(inner) == 1 and len(classes := inner.pop()) > 1:
        raise InputError(
            f"Each of {some(group.name for group in groups)} in {folder} holds {some(classes)}, so "
            "they look like splits. Name them train, val and test, or flatten them if they are not."
        )
    images = [
        (file, name)
        for group in groups
        for name in [as_text(group.name)]
        for file in image_files(group)
    ]
    if images and (loose := [file for file in entries(folder) if has_image_suffix(file)]):
        progress.note(
            f"Left out {len(loose):,} pictures that lie in no class folder: {some(loose)}."
        )
    images = images or [(file, UNLABELLED) for file in image_files(folder)]
    return Split([file for file, _ in images], [name for _, name in images])


def image_files(folder: Path) -> Iterator[Path]:
    for entry in _scan(folder):
        file = folder / entry.name
        if entry.is_dir():
            yield from image_files(file)
        elif has_image_suffix(file) or _holds_a_picture(file):
            yield file


def has_image_suffix(file: Path) -> bool:
    return file.suffix.lower() in _image_suffixes()


@cache
def _image_suffixes() -> set[str]:
    formats = Image.registered_extensions()
    return {suffix for suffix in formats if formats[suffix] in Image.OPEN} | FOREIGN_SUFFIXES


def _holds_a_picture(file: Path) -> bool:
    try:
        with Image.open(file, formats=COMMON_FORMATS):
            return True
    except (OSError, Image.DecompressionBombError):
        return False


def entries(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _scan(folder)]


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _scan(folder) if entry.is_dir()]


def _scan(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        return sorted(
            (each for each in found if not each.name.startswith(LITTER)), key=lambda each: each.name
        )
