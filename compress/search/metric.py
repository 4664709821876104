"""Scoring models against the teacher on `val`, with a metric that is less noisy than top-1."""

from typing import NamedTuple, Self

import numpy as np

from compress.data.splits import Split
from compress.tasks.metrics import Z, balancing_weights, compare
from compress.tasks.task import Task

SHARPNESS = 2  # At 1, a calibrated model's soft error would be half as large again as its error.
SCALES = np.geomspace(0.1, 30, 48)


class Score(NamedTuple):
    """A model's accuracy on `val`, and how far it falls short of the teacher's."""

    top1: float
    error: float  # the soft error, in percent
    drop: float  # the soft error minus the teacher's
    bound: float  # the drop plus a margin for noise, which must be within the budget
    expected_gain: float = 0  # the points that longer training should bring

    def worse_by(self, points: float) -> Self:
        return self._replace(
            error=self.error + points, drop=self.drop + points, bound=self.bound + points
        )


class SoftMetric:
    """An accuracy that weighs how clearly each image is right or wrong.

    An image that is a close call counts about half. `teacher` holds the teacher's logits, and
    `margin` is the number of standard errors that `Score.bound` adds to the drop.
    """

    def __init__(
        self, val: Split, task: Task, teacher: np.ndarray, margin: float, balanced: bool
    ) -> None:
        self.task, self.targets = task, task.targets(val)
        self.weights = balancing_weights(val.names) if balanced else np.full(len(val), 1 / len(val))
        self.margin = margin
        self.teacher = self._soft_right(teacher)

    @property
    def teacher_error(self) -> float:
        """The teacher's soft error, in percent."""
        return 100 * float(self.weights @ (1 - self.teacher))

    def score(self, logits: np.ndarray) -> Score:
        right = self._soft_right(logits)
        drop = compare(self.teacher, right, self.weights)
        return Score(
            top1=self._top1(logits),
            error=100 * float(self.weights @ (1 - right)),
            drop=drop.points,
            bound=drop.points + self.margin * (drop.high - drop.points) / Z,
        )

    def score_quantized(self, logits: np.ndarray, exact: np.ndarray) -> Score:
        """Return the score of the float logits `exact`, less the expected cost of quantization
        noise.

        Which close calls the noise flips on `val` is luck, and must not decide between precisions.
        """
        scale = self._fitted_scale(exact)
        cost = self.task.expected_drop(scale * logits, scale * exact)
        return self.score(exact).worse_by(cost)._replace(top1=self._top1(logits))

    def _top1(self, logits: np.ndarray) -> float:
        return 100 * float(self.task.right(logits, self.targets).mean())

    def _soft_right(self, logits: np.ndarray) -> np.ndarray:
        """Return a value from 0 to 1 for each image: a sigmoid of the true class's lead."""
        own = logits[np.arange(len(logits)), self.targets]
        others = np.where(np.arange(logits.shape[1]) == self.targets[:, None], -np.inf, logits)
        margins = self._fitted_scale(logits) * (own - others.max(axis=1))
        return (1 + np.tanh(SHARPNESS * margins / 2)) / 2

    def _fitted_scale(self, logits: np.ndarray) -> float:
        """Return the logit scale that best fits the labels, so overconfidence earns nothing."""
        logits = logits - logits.max(axis=1, keepdims=True)
        own = logits[np.arange(len(logits)), self.targets]
        scales = SCALES / (logits.std(axis=1).mean() + 1e-12)
        losses = [self.weights @ (np.log(np.exp(s * logits).sum(1)) - s * own) for s in scales]
        return float(scales[losses.index(min(losses))])
