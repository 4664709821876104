"""Labelled images, and their division into train, val and test."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple, Self
from unicodedata import normalize

import numpy as np

from compress.data.source import Source
from compress.errors import some
from compress.runtime import progress

UNLABELLED = ""
GOLDEN = 0.618  # Its multiples spread evenly over 0..1.
SPLITS = "train", "val", "test"
# The words that the `datasets` library takes for each split.
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def split_named(name: str) -> str:
    """Return the one split that a name such as `seg_train` or `testLabels` mentions, or ""."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else ""


def storable(name: str) -> str:
    """Spell out the bytes of a folder's name that are not Unicode, which JSON cannot hold."""
    return name.encode(errors="backslashreplace").decode()


def class_name(label: object, names: Sequence[str]) -> str:
    """Return the class of a table's or `Dataset`'s label. A negative number stands for none."""
    if isinstance(label, int) and (names or not isinstance(label, bool)):
        return UNLABELLED if label < 0 else names[label] if label < len(names) else str(label)
    return UNLABELLED if label is None else str(label)


def loosely(name: str) -> str:
    """Return a name normalised for comparison: case-folded, and with its accents composed."""
    return normalize("NFC", name).casefold()


def respelling(classes: Sequence[str]) -> Callable[[str], str]:
    """Return a function that corrects a name which is one of `classes` but for letter case."""
    spelling = {loosely(name): name for name in classes} | {name: name for name in classes}
    return lambda name: spelling.get(name) or spelling.get(loosely(name), name)


@dataclass(frozen=True)
class Split:
    """Image files with their class names. Classes are matched to a model's outputs by name."""

    files: list[Source]
    names: list[str]

    def __len__(self) -> int:
        return len(self.files)

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.names) - {UNLABELLED})

    def take(self, indices: Sequence[int] | np.ndarray) -> "Split":
        return Split([self.files[i] for i in indices], [self.names[i] for i in indices])

    def unlabelled(self) -> "Split":
        return Split(self.files, [UNLABELLED] * len(self))

    def renamed(self, names: Mapping[str, str]) -> "Split":
        """Return the split with its classes renamed as the mapping says."""
        return Split(self.files, [names.get(name, name) for name in self.names])

    def spelled_as(self, classes: Sequence[str]) -> "Split":
        """Correct the names that differ from one of `classes` only in letter case."""
        return Split(self.files, list(map(respelling(classes), self.names)))

    def _numbered(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's class as a number, and each class's size."""
        numbers = {name: number for number, name in enumerate(sorted(set(self.names)))}
        classes = np.fromiter(map(numbers.get, self.names), int, len(self))
        return classes, np.bincount(classes)

    def _sort_keys(self) -> np.ndarray:
        """Return a sort key in 0..1 for each image, evenly spaced and shuffled within its class."""
        random = np.random.default_rng(0)  # Every run samples the same images, whatever its seed.
        classes, sizes = self._numbered()
        keys = np.empty(len(self))
        for members in np.split(classes.argsort(kind="stable"), sizes.cumsum()[:-1]):
            keys[members] = (random.permutation(len(members)) + 0.5) / len(members)
        return keys

    def sample(self, count: int) -> "Split":
        """Return up to `count` images in random order. Every prefix is a stratified sample."""
        return self._first(count, self._sort_keys())

    def evenly(self, count: int) -> "Split":
        """Return up to `count` images, equally many of each class as far as the classes allow."""
        classes, sizes = self._numbered()
        return self._first(count, (self._sort_keys() * sizes[classes]).round(6))

    def stratified(self, count: int, every_class: bool) -> "Split":
        """Return a stratified sample of up to `count` images.

        If `every_class`, one image of each class comes first, however rare it is. That suits
        training and balanced accuracy, but would bias top-1.
        """
        if not every_class:
            return self.sample(count)
        classes, sizes = self._numbered()
        keys = self._sort_keys()
        return self._first(count, np.where(keys * sizes[classes] < 1, 0, keys))

    def _first(self, count: int, keys: np.ndarray) -> "Split":
        """Return the `count` images with the lowest keys.

        Ties are broken at random. Classes of equal size have equal keys, so in file order the first
        classes would crowd out the rest.
        """
        return self.take(np.lexsort((np.random.default_rng(1).random(len(self)), keys))[:count])

    def divide(self, share: float, staggered: bool = False) -> tuple["Split", "Split"]:
        """Split into `share` of every class, and the rest.

        Images are ordered by a hash of their name, so that adding or removing a file moves at most
        one other. If some images have labels, all unlabelled ones go to the rest. If `staggered`,
        some classes round up and some down, so that tiny classes fill both parts.
        """
        hashes = [blake2b(os.fsencode(file.name), digest_size=8).digest() for file in self.files]
        classes, sizes = self._numbered()
        order = np.lexsort((np.frombuffer(b"".join(hashes), ">u8"), classes))
        ranks = order.argsort() - (sizes.cumsum() - sizes)[classes]
        rounding = (0.5 + GOLDEN * classes) % 1 if staggered else 0.5
        first = ranks + rounding < share * sizes[classes]
        if self.classes:
            first &= np.array(self.names) != UNLABELLED
        return self.take(np.flatnonzero(first)), self.take(np.flatnonzero(~first))


class Row(NamedTuple):
    """One image with its class name and its split."""

    source: Source
    name: str
    split: str  # empty if the data does not say


@dataclass(frozen=True)
class Listing:
    """The splits that the user's data states.

    If it states none, all images are under the key "".
    """

    splits: dict[str, Split]
    order: list[str] = field(default_factory=list)  # of the classes, if the data states one
    label_source: str = ""  # where the labels came from, in words

    @classmethod
    def of(cls, rows: Sequence[Row], order: list[str], label_source: str) -> Self:
        """Group rows by split. If only some have one, the others are for training."""
        default = "train" if any(row.split for row in rows) else ""
        splits = {name: Split([], []) for name in {row.split or default for row in rows}}
        for source, name, split in rows:
            splits[split or default].files.append(source)
            splits[split or default].names.append(name)
        return cls(
            {name: splits[name] for name in ("", *SPLITS) if name in splits}, order, label_source
        )

    @cached_property
    def classes(self) -> list[str]:
        return sorted({name for split in self.splits.values() for name in split.classes})

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return the listing with its classes renamed as the mapping says."""
        splits = {key: split.renamed(names) for key, split in self.splits.items()}
        return replace(self, splits=splits)

    def summary(self, with_labels: bool) -> str:
        """Describe in one line the size of each split, the classes and the labels' source."""

        def size(name: str, split: Split) -> str:
            bare = split.names.count(UNLABELLED) if with_labels and self.classes else 0
            return f"{len(split):,} {name or 'images'}" + f" ({bare:,} unlabelled)" * bool(bare)

        sizes = ", ".join(size(name, split) for name, split in self.splits.items())
        found = f"Found {sizes or 'no'}{'' if '' in self.splits else ' images'}"
        if not (with_labels and self.classes):
            return f"{found}, {'with no labels' if with_labels else 'and read no labels'}."
        classes = f"{len(self.classes):,} class{'es' * (len(self.classes) > 1)}"
        return f"{found} of {classes} ({some(self.classes, 3)}), labelled by {self.label_source}."


@dataclass(frozen=True)
class Data:
    """The train, val and test splits of a run."""

    train: Split
    val: Split
    test: Split
    order: list[str] = field(default_factory=list)
    sampled: int | None = None  # how many training images were sampled, or None if all are used
    identity: str = ""  # a digest of the labels and the images' bytes

    @property
    def classes(self) -> list[str]:
        """The class names in the data's own order, or else sorted. Empty if there are no labels."""
        found = {*self.train.classes, *self.val.classes, *self.test.classes}
        return self.order if found and found <= set(self.order) else sorted(found)


def complete(train: Split, val: Split | None, test: Split | None) -> Data:
    """Make any missing val or test split, so that no image is used both to choose and to report."""
    if val and test:
        return Data(train, val, test)
    if held_out := val or test:
        note = "The data has one held-out split: a third of it serves as val, the rest as test."
    else:
        held_out, train = train.divide(0.25)
        note = (
            "The data has no held-out split, so a quarter of it was set aside for val and test. "
            "If the teacher trained on those (`teach` does not), the drop is overstated."
        )
    progress.note(note)
    return Data(train, *held_out.divide(1 / 3, staggered=True))
