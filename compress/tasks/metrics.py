"""Accuracy, and how far a difference in it can be trusted."""

import math

import numpy as np
from pydantic import BaseModel

Z = 1.96  # a 95% interval


class Accuracy(BaseModel):
    """Top-1 accuracy, balanced accuracy and each class's recall, all in percent."""

    top1: float
    balanced: float  # the mean of the recalls
    recalls: dict[str, float]


class Drop(BaseModel):
    """Points of accuracy lost, with a paired 95% interval."""

    points: float
    low: float
    high: float
    images: int


def compare(before: np.ndarray, after: np.ndarray, weights: np.ndarray | None = None) -> Drop:
    """Return the drop between two models, from whether each was right on the same images.

    The interval is symmetric, which suits choices among models. A report uses `score_interval`.
    """
    lost = before.astype(float) - after
    weights = np.full(len(lost), 1 / len(lost)) if weights is None else weights
    mean = float(weights @ lost)
    # One imagined disagreement, so that a few images with none do not claim certainty.
    margin = Z * math.sqrt(np.sum((weights * (lost - mean)) ** 2) + weights.max() ** 2)
    points, low, high = (round(100 * value, 6) for value in (mean, mean - margin, mean + margin))
    return Drop(points=points, low=low, high=high, images=len(lost))


def score_interval(before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> Drop:
    """Return the drop with Tango's score interval, which holds for a handful of images too."""
    lost, gained = weights @ (before & ~after), weights @ (after & ~before)
    count, mean = effective_count(weights), lost - gained

    def is_plausible(drop: float) -> bool:
        # The likeliest share of gained images, were this the true drop, solves a quadratic.
        linear = drop * (2 - mean) - lost - gained
        likeliest = (math.sqrt(max(0, linear**2 + 8 * gained * drop * (1 - drop))) - linear) / 4
        return count * (mean - drop) ** 2 <= Z**2 * (2 * likeliest + drop * (1 - drop))

    def bound(outside: float) -> float:
        """Bisect between the observed drop and `outside` for the last plausible drop."""
        inside = mean
        for _ in range(40):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_plausible(middle) else (inside, middle)
        return inside

    points, low, high = (round(100 * value, 6) for value in (mean, bound(-1), bound(1)))
    return Drop(points=points, low=low, high=high, images=len(before))


def effective_count(weights: np.ndarray) -> float:
    """Return how many images of equal weight would tell as much. The weights sum to 1."""
    return float(1 / (weights @ weights))


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """Return the 95% interval of a share that was seen in `count` trials."""
    centre = share + Z**2 / (2 * count)
    margin = Z * math.sqrt(max(0, share * (1 - share)) / count + (Z / (2 * count)) ** 2)
    return (centre - margin) / (1 + Z**2 / count), (centre + margin) / (1 + Z**2 / count)


def balancing_weights(names: list[str]) -> np.ndarray:
    """Return weights under which the mean over images is the mean of the classes' recalls."""
    _, classes, counts = np.unique(names, return_inverse=True, return_counts=True)
    return 1 / (counts[classes] * len(counts))


def accuracy(right: np.ndarray, names: list[str]) -> Accuracy:
    """Return the accuracy, given whether each image was right and the name of its class."""
    classes, members, counts = np.unique(names, return_inverse=True, return_counts=True)
    percent = 100 * np.bincount(members, right) / counts
    recalls = dict(zip(classes.tolist(), percent.tolist(), strict=True))
    return Accuracy(top1=100 * right.mean(), balanced=percent.mean(), recalls=recalls)
