"""Judging candidates against the teacher on `val`, by a steadier signal than top-1."""

from typing import NamedTuple, Self

import numpy as np

from compress.data.splits import Split
from compress.tasks.metrics import Z, balancing_weights, compare
from compress.tasks.task import Task

SHARPNESS = 2  # At 1, a calibrated model's soft error would be half as large again as its error.
SCALES = np.geomspace(0.1, 30, 48)


class Score(NamedTuple):
    top1: float
    error: float  # soft, in percent
    drop: float  # that, less the teacher's
    bound: float  # the drop with the margin added: what must be within the budget
    hope: float = 0  # the points that longer training should bring

    def worse_by(self, points: float) -> Self:
        return self._replace(
            error=self.error + points, drop=self.drop + points, bound=self.bound + points
        )


class Referee:
    """An image counts by how clearly it is right or wrong, so a close call counts for little."""

    def __init__(
        self,
        val: Split,
        task: Task,
        teacher: np.ndarray,
        margin: float,
        balanced: bool,
    ) -> None:
        self.task, self.targets = task, task.targets(val)
        self.weights = balancing_weights(val.names) if balanced else np.full(len(val), 1 / len(val))
        self.margin = margin
        self.teacher = self._soft_right(teacher)

    @property
    def teacher_error(self) -> float:
        return 100 * float(self.weights @ (1 - self.teacher))

    def judge(self, logits: np.ndarray) -> Score:
        right = self._soft_right(logits)
        drop = compare(self.teacher, right, self.weights)
        return Score(
            top1=self._top1(logits),
            error=100 * float(self.weights @ (1 - right)),
            drop=drop.points,
            bound=drop.points + self.margin * (drop.high - drop.points) / Z,
        )

    def judge_rounded(self, logits: np.ndarray, exact: np.ndarray) -> Score:
        """The verdict on `exact`, and what rounding noise of this size costs on average.

        Which close calls the noise happens to turn on val is luck, and would decide between forms.
        """
        scale = self._fitted_scale(exact)
        cost = self.task.expected_drop(scale * logits, scale * exact)
        return self.judge(exact).worse_by(cost)._replace(top1=self._top1(logits))

    def _top1(self, logits: np.ndarray) -> float:
        return 100 * float(self.task.right(logits, self.targets).mean())

    def _soft_right(self, logits: np.ndarray) -> np.ndarray:
        own = logits[np.arange(len(logits)), self.targets]
        others = np.where(np.arange(logits.shape[1]) == self.targets[:, None], -np.inf, logits)
        margins = self._fitted_scale(logits) * (own - others.max(axis=1))
        return (1 + np.tanh(SHARPNESS * margins / 2)) / 2

    def _fitted_scale(self, logits: np.ndarray) -> float:
        """The one that fits the labels best, or an overconfident model would seem the better."""
        logits = logits - logits.max(axis=1, keepdims=True)
        own = logits[np.arange(len(logits)), self.targets]
        scales = SCALES / (logits.std(axis=1).mean() + 1e-12)
        return float(
            min(scales, key=lambda s: self.weights @ (np.log(np.exp(s * logits).sum(1)) - s * own))
        )
