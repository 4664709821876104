"""Reading a folder of class folders, with or without train, val and test above them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from compress.data.decode import decode
from compress.data.splits import Data, Split, complete
from compress.errors import InputError, some
from compress.parallel import map_chunks

SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
UNREADABLE_LIMIT = 0.05
LAYOUT = "Expected one folder a class, such as photos/train/cat/1.jpg or photos/cat/1.jpg."


def read_data(root: Path) -> Data:
    """All three splits, less the images that cannot be decoded."""
    folders = split_folders(root) or {"train": root}
    if "train" not in folders:
        raise InputError(f"{root} has no train folder. {LAYOUT}")
    found = {name: read_split(folder) for name, folder in folders.items()}
    broken = _unreadable([file for split in found.values() for file in split.files])
    for name, split in found.items():
        found[name] = split.take([i for i, file in enumerate(split.files) if file not in broken])

    data = complete(found["train"], found.get("val"), found.get("test"))
    if len(set(data.train.names)) < 2:
        raise InputError(f"{folders['train']} needs images of at least two classes. {LAYOUT}")
    if not (data.val and data.test):
        raise InputError(f"{root} has too few images to hold some out for val and test. Add more.")
    if broken:
        note = f"Skipped {len(broken)} unreadable images: {some(sorted(broken))}."
        data = replace(data, notes=(*data.notes, note))
    return data


def split_folders(root: Path) -> dict[str, Path]:
    """The folders of `root` that are named as splits."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. {LAYOUT}")
    folders: dict[str, Path] = {}
    for folder in _subfolders(root):
        if name := SPLIT_NAMES.get(folder.name.lower()):
            if name in folders:
                raise InputError(f"Both {folders[name]} and {folder} name one split. Keep one.")
            folders[name] = folder
    return folders


def read_split(folder: Path) -> Split:
    images = [(file, group.name) for group in _subfolders(folder) for file in image_files(group)]
    if not images:
        raise InputError(f"{folder} holds no class folders with images. {LAYOUT}")
    return Split([file for file, _ in images], [name for _, name in images])


def image_files(folder: Path) -> Iterator[Path]:
    suffixes = Image.registered_extensions()
    for entry in _entries(folder):
        if suffixes.get(entry.suffix.lower()) in Image.OPEN and entry.is_file():
            yield entry
        elif entry.is_dir():
            yield from image_files(entry)


def _entries(folder: Path) -> list[Path]:
    return sorted(e for e in folder.iterdir() if not e.name.startswith((".", "__MACOSX")))


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _unreadable(files: list[Path]) -> set[Path]:
    def failures(chunk: Sequence[Path]) -> list[Path]:
        failed = []
        for file in chunk:
            try:
                decode(file, at_least=8)
            except InputError:
                failed.append(file)
        return failed

    broken = [file for part in map_chunks(failures, files, 256, "Checking images") for file in part]
    if len(broken) > UNREADABLE_LIMIT * len(files):
        raise InputError(
            f"{len(broken)} of {len(files)} images cannot be read: {some(broken)}. "
            "Replace or remove them."
        )
    return set(broken)
