"""Accuracy, and how far a difference in it can be trusted."""

import math

import numpy as np
from pydantic import BaseModel

Z = 1.96  # a 95% interval


class Accuracy(BaseModel):
    """In percent."""

    top1: float
    balanced: float  # the mean of the recalls
    recalls: dict[str, float]


class Drop(BaseModel):
    """Points of accuracy lost, with a paired 95% interval."""

    points: float
    low: float
    high: float
    images: int

    def images_to_settle(self, budget: float) -> int | None:
        """How many images would keep the interval to one side of `budget`, if the drop held."""
        if not (gap := abs(budget - self.points)):
            return None
        return math.ceil(self.images * ((self.high - self.points) / gap) ** 2)


def compare(before: np.ndarray, after: np.ndarray, weights: np.ndarray | None = None) -> Drop:
    """From whether each of two models was right on the same images."""
    lost = before.astype(float) - after
    weights = np.full(len(lost), 1 / len(lost)) if weights is None else weights
    mean = float(weights @ lost)
    # One imagined disagreement, so that a few images with none do not claim certainty.
    margin = Z * math.sqrt(np.sum((weights * (lost - mean)) ** 2) + weights.max() ** 2)
    points, low, high = (round(100 * value, 6) for value in (mean, mean - margin, mean + margin))
    return Drop(points=points, low=low, high=high, images=len(lost))


def balancing_weights(names: list[str]) -> np.ndarray:
    """Weights under which the mean over images is the mean of the classes' recalls."""
    _, classes, counts = np.unique(names, return_inverse=True, return_counts=True)
    return 1 / (counts[classes] * len(counts))


def accuracy(right: np.ndarray, names: list[str]) -> Accuracy:
    classes, members, counts = np.unique(names, return_inverse=True, return_counts=True)
    percent = 100 * np.bincount(members, right) / counts
    recalls = dict(zip(classes.tolist(), percent.tolist(), strict=True))
    return Accuracy(top1=100 * right.mean(), balanced=percent.mean(), recalls=recalls)
