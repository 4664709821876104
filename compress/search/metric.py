"""Scoring models against the teacher on `val`, with a metric that is less noisy than top-1."""

import math
from dataclasses import replace

import numpy as np

from compress.data.splits import Split
from compress.search.history import Score
from compress.tasks.metrics import Z, balancing_weights, compare
from compress.tasks.task import Task

SCALES, BISECTIONS = (0.1, 30), 14  # of logits with a standard deviation of 1
# A calibrated model's error over its soft error, if close calls are rare. It is higher if not.
LEAST_RATIO = math.log(2)


class SoftMetric:
    """An estimate of the drop in accuracy from each model's calibrated probabilities.

    An image counts as wrong by the probability that a model gives its best wrong class against the
    true one. The difference between two models is then scaled to points of top-1. `teacher` holds
    the teacher's logits.
    """

    def __init__(self, val: Split, task: Task, teacher: np.ndarray, balanced: bool) -> None:
        self.task, self.targets = task, task.targets(val)
        self.weights = balancing_weights(val.names) if balanced else np.full(len(val), 1 / len(val))
        self._teacher_hard, self._teacher_soft = self._wrong(teacher)

    def score(self, logits: np.ndarray) -> Score:
        hard, soft = self._wrong(logits)
        ratio = self._ratio(self._teacher_hard + hard, self._teacher_soft + soft)
        drop = compare(ratio * soft, ratio * self._teacher_soft, self.weights)
        teacher = self._ratio(self._teacher_hard, self._teacher_soft) * self._teacher_soft
        return Score(
            top1=100 * float(1 - hard.mean()),
            error=max(0, 100 * float(self.weights @ teacher) + drop.points),
            drop=drop.points,
            noise=(drop.high - drop.points) / Z,
        )

    def score_quantized(
        self, logits: np.ndarray, exact: np.ndarray, accurate: bool = True
    ) -> Score:
        """Return the score of the float logits `exact`, less the cost of quantizing them.

        `logits` may cover only the first images. Which close calls rounding noise flips is luck, so
        its expected cost is charged. A model that is not `accurate` may suffer from more than
        noise, so its own loss counts if that is higher.
        """
        scale, count = self._fitted_scale(exact), len(logits)
        cost = self.task.expected_drop(scale * logits, scale * exact[:count])
        before, after = self.score(exact), self.score(np.concatenate([logits, exact[count:]]))
        if not accurate:
            cost = max(cost, (after.drop - before.drop) * len(exact) / count)
        return replace(before.worse_by(cost), top1=after.top1)

    def _wrong(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each image is wrong, and a sigmoid of its best wrong class's lead."""
        own = logits[np.arange(len(logits)), self.targets]
        others = np.where(np.arange(logits.shape[1]) == self.targets[:, None], -np.inf, logits)
        leads = self._fitted_scale(logits) * (others.max(axis=1) - own)
        return 1.0 - self.task.right(logits, self.targets), (1 + np.tanh(leads / 2)) / 2

    def _ratio(self, hard: np.ndarray, soft: np.ndarray) -> float:
        return float(np.clip(self.weights @ hard / (self.weights @ soft + 1e-12), LEAST_RATIO, 1))

    def _fitted_scale(self, logits: np.ndarray) -> float:
        """Return the logit scale that best fits the labels, so overconfidence earns nothing."""
        own = logits[np.arange(len(logits)), self.targets]
        low, high = np.divide(SCALES, logits.std(axis=1).mean() + 1e-12)
        for _ in range(BISECTIONS):  # The log loss is convex, and this is its slope.
            scale = math.sqrt(low * high)
            slope = self.weights @ ((self.task.probabilities(scale * logits) * logits).sum(1) - own)
            low, high = (low, scale) if slope > 0 else (scale, high)
        return scale
