"""What decides between several ways to read the same data: the user's flags, and the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeVar

from compress.config.data import DataOptions
from compress.data.splits import respelling

Key = TypeVar("Key")


class Fit(IntEnum):
    """How well a list of classes matches a model's outputs."""

    NONE = 0
    COUNT = 1  # The outputs have no names, and there is one for each class.
    NAMES = 2  # Each class names an output of its own.


def fit_to_names(labels: Sequence[str], classes: Sequence[str]) -> Fit:
    """Return how well `classes` fit a model whose outputs are named `labels`."""
    outputs = set(map(respelling(labels), classes))
    return Fit.NAMES if len(outputs) == len(classes) and outputs <= set(labels) else Fit.NONE


@dataclass(frozen=True)
class Hints:
    """The information that decides between several ways to read the same data.

    `fit` says how well a list of classes matches the model. It may have to load the model, so it is
    called only if the data is ambiguous.
    """

    options: DataOptions = field(default_factory=DataOptions)
    fit: Callable[[Sequence[str]], Fit] = lambda classes: Fit.NONE
    labels: bool = (
        True  # If False, the labels will not be used, so ambiguous ones are not an error.
    )

    def fitting(self, candidates: Mapping[Key, Sequence[str]]) -> list[Key]:
        """Return the keys of the lists of classes that fit the model best, if any fits."""
        fits = {key: self.fit(classes) for key, classes in candidates.items() if classes}
        best = max(fits.values(), default=Fit.NONE)
        return [key for key, fit in fits.items() if fit == best != Fit.NONE]
