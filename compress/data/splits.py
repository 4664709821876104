"""Labelled images, and their division into train, val and test."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compress import progress
from compress.errors import InputError, some


@dataclass(frozen=True)
class Split:
    """Files with their class names. Names, never positions, tie the data to a model's outputs."""

    files: list[Path]
    names: list[str]

    def __len__(self) -> int:
        return len(self.files)

    def take(self, indices: Sequence[int] | np.ndarray) -> "Split":
        return Split([self.files[i] for i in indices], [self.names[i] for i in indices])

    def spelled_as(self, classes: Sequence[str]) -> "Split":
        """With the names that differ from one of `classes` only in letter case put right."""
        spelling = {name.casefold(): name for name in classes} | {name: name for name in classes}
        return Split(
            self.files, [spelling.get(n) or spelling.get(n.casefold(), n) for n in self.names]
        )

    def targets(self, labels: Sequence[str]) -> np.ndarray:
        """Each image's class as a position among a model's `labels`."""
        position = {label: index for index, label in enumerate(labels)}
        if unknown := sorted(set(self.names) - set(labels)):
            raise InputError(
                f"The model has no class named {some(unknown)}; its classes are {some(labels)}. "
                "Name the class folders as the model does."
            )
        return np.array([position[name] for name in self.names], dtype=np.int64)

    def _places(self) -> np.ndarray:
        """A place in 0..1 for each image, spread evenly and at random within its class."""
        random = np.random.default_rng(0)  # Not the run's seed: every run gets the same splits.
        _, classes = np.unique(self.names, return_inverse=True)
        places = np.empty(len(self))
        for members in (np.flatnonzero(classes == index) for index in np.unique(classes)):
            places[members] = (random.permutation(len(members)) + 0.5) / len(members)
        return places

    def sample(self, count: int) -> "Split":
        """Up to `count` images in random order; any leading part keeps the classes' shares."""
        return self.take(np.argsort(self._places(), kind="stable")[:count])

    def evenly(self, count: int) -> "Split":
        """Up to `count` images, as many of each class as it has to give."""
        _, classes, sizes = np.unique(self.names, return_inverse=True, return_counts=True)
        return self.take(np.argsort(self._places() * sizes[classes], kind="stable")[:count])

    def divide(self, share: float) -> tuple["Split", "Split"]:
        """`share` of every class, and the rest."""
        first = self._places() < share
        return self.take(np.flatnonzero(first)), self.take(np.flatnonzero(~first))


@dataclass(frozen=True)
class Data:
    train: Split
    val: Split
    test: Split

    @property
    def classes(self) -> list[str]:
        return sorted({*self.train.names, *self.val.names, *self.test.names})


def complete(train: Split, val: Split | None, test: Split | None) -> Data:
    """Make the splits that are missing, so that no image is both chosen on and reported on."""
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
    return Data(train, *held_out.divide(1 / 3))
