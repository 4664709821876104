"""The search's objective: whether a trial meets the user's budget, and which serves it best."""

import math
from dataclasses import dataclass

from compress.search.history import History, Result, Trial

# How fast the margin grows with the near misses. It is low since their errors are correlated.
MARGIN_GROWTH = 0.3
# A model that only just passes counts as this much slower than one with a standard error to spare.
CAUTION = 1.4
POINTS_PER_DOUBLING = 2.0  # about what halving a small network's latency costs


@dataclass(frozen=True)
class Budget:
    """The most accurate model within a latency or size limit, or else the fastest in `max_drop`.

    `margin` is the number of standard errors by which a drop must stay below `max_drop`.
    """

    max_drop: float | None
    latency: float | None
    size: float | None
    margin: float

    @property
    def limits_cost(self) -> bool:
        return bool(self.latency or self.size)

    def excess(self, result: Result) -> float:
        """Return latency or size over its limit, whichever is worse. Up to 1, the model fits."""
        return max(result.ms / (self.latency or math.inf), result.mb / (self.size or math.inf))

    def margin_after(self, earlier: tuple[Trial, ...]) -> float:
        """Return the margin for the trial that follows these.

        While trials pass, testing them in a fixed sequence needs no correction. Each near miss is
        one more chance that luck had, so the margin grows as the maximum of noisy values does.
        """
        scores, most = (trial.estimate.score for trial in earlier), self.max_drop or 0
        misses = sum(each.drop <= most < each.drop + self.margin * each.noise for each in scores)
        return self.margin * math.sqrt(1 + MARGIN_GROWTH * math.log1p(misses))

    def rank(self, result: Result, margin: float) -> tuple[bool, float]:
        """Return a sort key that puts the best model first. It starts with False if it passes."""
        if self.limits_cost:
            excess = self.excess(result)
            return (False, result.score.drop) if excess <= 1 else (True, excess)
        assert self.max_drop is not None
        noise = result.score.noise
        if (spare := self.max_drop - result.score.drop - margin * noise) < 0:
            return True, -spare
        return False, result.ms * CAUTION ** (1 - spare / noise if spare < noise else 0)

    def best_result(self, history: History, trial: Trial) -> Result:
        """Return the trial's best measured result, or the expected one if it has none."""
        margin = self.margin_after(history.trials[: trial.number])
        results = trial.measured or [history.expected(trial)]
        return min(results, key=lambda result: self.rank(result, margin))

    def rank_trial(self, history: History, trial: Trial) -> tuple[bool, float]:
        margin = self.margin_after(history.trials[: trial.number])
        return self.rank(self.best_result(history, trial), margin)

    def best(self, history: History, trials: list[Trial]) -> Trial | None:
        """Return the best of these trials, or None if the teacher in float32 is better still."""
        best = min(trials, key=lambda trial: self.rank_trial(history, trial), default=None)
        beats_teacher = best and self.rank_trial(history, best) <= self.rank(history.teacher, 0)
        return best if beats_teacher else None

    def tradeoff(self, result: Result) -> float:
        """Combine a drop and a cost into one number, by which a precision is preferred."""
        cost = self.excess(result) if self.limits_cost else result.ms
        return result.score.drop + POINTS_PER_DOUBLING * math.log2(cost)
