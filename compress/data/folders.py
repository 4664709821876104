"""Reading a folder of class folders, with or without train, val and test above them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from compress import progress
from compress.data.decode import decode
from compress.data.splits import Data, Split, complete
from compress.errors import InputError, some
from compress.parallel import map_chunks

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Pictures that Pillow cannot open must count as unreadable, and not vanish as litter does.
FOREIGN_SUFFIXES = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"}
UNREADABLE_LIMIT = 0.05
LAYOUT = "Expected one folder a class, such as photos/train/cat/1.jpg or photos/cat/1.jpg."


def read_data(root: Path) -> Data:
    folders = split_folders(root) or {"train": root}
    if "train" not in folders:
        raise InputError(f"{root} has no train folder. {LAYOUT}")
    train = read_split(folders.pop("train"))
    classes = sorted(set(train.names))
    if len(classes) < 2:
        raise InputError(f"{root} needs training images of at least two classes. {LAYOUT}")
    held_out = {name: read_split(folder).spelled_as(classes) for name, folder in folders.items()}
    data = complete(train, held_out.get("val"), held_out.get("test"))
    if not (data.val and data.test):
        raise InputError(f"{root} has too few images to hold some out for val and test. Add more.")
    if unseen := sorted(set(data.classes) - set(classes)):
        progress.note(f"There are no training images of {some(unseen)}.")
    return data


def split_folders(root: Path) -> dict[str, Path]:
    """The folders of `root` that are splits. A class called train holds no class folders."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. {LAYOUT}")
    folders: dict[str, Path] = {}
    for folder in _subfolders(root):
        if (name := SPLIT_NAMES.get(folder.name.lower())) and _subfolders(folder):
            if name in folders:
                raise InputError(f"Both {folders[name]} and {folder} name one split. Keep one.")
            folders[name] = folder
    return folders


def read_split(folder: Path) -> Split:
    """The images in a folder's class folders, less those that cannot be decoded."""
    groups = _subfolders(folder)
    inner = {tuple(sub.name for sub in _subfolders(group)) for group in groups}
    if len(inner) == 1 and len(classes := inner.pop()) > 1:
        raise InputError(
            f"Each of {some(group.name for group in groups)} in {folder} holds {some(classes)}, so "
            "they look like splits. Name them train, val and test, or flatten them if they are not."
        )
    images = [(file, group.name) for group in groups for file in image_files(group)]
    if not images:
        raise InputError(f"{folder} holds no class folders with images. {LAYOUT}")
    broken = _unreadable([file for file, _ in images])
    images = [image for image in images if image[0] not in broken]
    return Split([file for file, _ in images], [name for _, name in images])


def image_files(folder: Path) -> Iterator[Path]:
    formats = Image.registered_extensions()
    for entry in _entries(folder):
        suffix = entry.suffix.lower()
        if entry.is_dir():
            yield from image_files(entry)
        elif formats.get(suffix) in Image.OPEN or suffix in FOREIGN_SUFFIXES:
            yield entry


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
            "Convert them to JPEG or PNG, or remove them."
        )
    if broken:
        progress.note(f"Skipped {len(broken)} unreadable images: {some(broken)}.")
    return set(broken)
