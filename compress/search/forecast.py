"""Predicting a student's error before it is made, by Bayesian linear regression on the history.

The model is of the square root of the error, whose noise is about the same at any accuracy. It is
the probe's value plus six effects, each of which has a prior and is then learnt from the trials.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from compress.search.history import History, Trial

# The prior mean of each effect, in the order of `_features`.
EFFECTS = np.array([100, 0.4, 0.8, 1.9, 0.25, 0.08])
SPREAD = 0.5  # the prior standard deviation of an effect, as a share of its mean
LUCK = 0.1  # the standard deviation of what each trial adds by chance, and its children inherit
FAST, SLOW = 10, 300  # the steps over which the two parts of a learning curve begin to tell


def unlearnt(steps: np.ndarray, pace: float) -> np.ndarray:
    """Return the share of training's gain that is still missing after these steps."""
    return (1 + steps / pace) ** -0.4


@dataclass(frozen=True)
class Forecast:
    """A posterior over the errors of students that have not been made."""

    history: History
    margin: float  # the standard errors that are added to each error

    def level(self, trial: Trial) -> float:
        """Return the value that is modelled: the square root of the error with its margin."""
        score = trial.estimate.score
        return (score.error + self.margin * score.noise) ** 0.5

    def predict(
        self, parent: Trial, resolution: np.ndarray, keep: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of the level of each of these children."""
        features = self._features(parent, resolution, keep, steps)
        cross = self._covariance(parent, features, self._trials, self._observed)
        inverse, residuals = self._fit
        mean = self._prior(parent, features) + cross @ inverse @ residuals
        variance = self._kinship(parent, parent) * ((SPREAD * features) ** 2).sum(1)
        variance += LUCK**2 * (len(self.history.lineage(parent)) + 1)
        return mean, np.sqrt(variance - ((cross @ inverse) * cross).sum(1))

    def _features(
        self, parent: Trial, resolution: np.ndarray, keep: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """Return a row for each child, with the prior mean of each effect on its level.

        Fewer pixels and fewer channels cost more as they run out, and a large network has more
        channels to spare. A change of resolution and pruning also do damage that training repairs.
        And training improves on a probe, the more so on a poor one. Part of that comes slowly, so
        that a short trial says little about it.
        """
        assert parent.proposal
        start = self.history.starts[parent.proposal.start]
        lineage = self.history.lineage(parent)
        sizes = [each.proposal.resolution for each in (start.probe, *lineage) if each.proposal]
        rounds: list[tuple[Any, Any, Any]] = [
            *((size, t.kept, t.steps) for size, t in zip(sizes[1:], lineage, strict=True)),
            (resolution, keep, steps),
        ]
        kept, taken, resizing, pruning = np.ones(1), np.zeros(1), np.zeros(1), np.zeros(1)
        for at, (size, share, count) in reversed(list(enumerate(rounds))):
            kept, taken = kept * share, taken + count
            pruning = pruning - np.log(share) * unlearnt(taken, FAST) ** 2
            if at or start.knows_classes:  # A new head is fitted at the new resolution.
                resizing = resizing + np.log(size / sizes[at]) ** 2 * unlearnt(taken, FAST)
        floor = self.history.teacher.score.error**0.5 * start.knows_classes
        to_learn = max(0, self.level(start.probe) - floor)
        learning = [to_learn * (unlearnt(taken, pace) - 1) for pace in (FAST, SLOW)]
        narrowing = np.log(kept) ** 2 / start.probe.estimate.mb**0.5
        columns = 1 / resolution - 1 / sizes[0], narrowing, resizing, pruning, *learning
        return EFFECTS * np.stack(np.broadcast_arrays(*columns), axis=1)

    def _prior(self, parent: Trial, features: np.ndarray) -> np.ndarray:
        assert parent.proposal
        return self.level(self.history.starts[parent.proposal.start].probe) + features.sum(1)

    def _kinship(self, one: Trial, other: Trial) -> float:
        """Return how much of the effects two trials share, through data, backbone and start."""
        assert one.proposal and other.proposal
        same_backbone = self.history.backbone(one) == self.history.backbone(other)
        return (2 + same_backbone + (one.proposal.start == other.proposal.start)) / 4

    def _covariance(
        self, relative: Trial, features: np.ndarray, trials: tuple[Trial, ...], rows: np.ndarray
    ) -> np.ndarray:
        """Return the covariance of some kin of `relative` with trials whose features are `rows`."""
        ancestors = {each.number for each in self.history.lineage(relative)}
        kinship = np.array([self._kinship(relative, trial) for trial in trials])
        shared = np.array([len(ancestors & numbers) for numbers in self._ancestors])
        return SPREAD**2 * kinship * (features @ rows.T) + LUCK**2 * shared

    @property
    def _trials(self) -> tuple[Trial, ...]:
        return self.history.trials[1:]

    @cached_property
    def _ancestors(self) -> list[set[int | None]]:
        return [{each.number for each in self.history.lineage(trial)} for trial in self._trials]

    @cached_property
    def _observed(self) -> np.ndarray:
        """The features of the trials. A trial's own are those of a child that changes nothing."""
        rows = [
            self._features(trial, np.array([trial.proposal.resolution]), np.ones(1), np.zeros(1))
            for trial in self._trials
            if trial.proposal
        ]
        return np.reshape(rows, (-1, len(EFFECTS)))

    @cached_property
    def _fit(self) -> tuple[np.ndarray, np.ndarray]:
        """The inverse covariance of the trials, and how far each one lies from the prior."""
        trials, rows = self._trials, self._observed
        pairs = list(zip(trials, rows[:, None], strict=True))
        covariance = [self._covariance(trial, row, trials, rows) for trial, row in pairs]
        residuals = [self.level(trial) - self._prior(trial, row) for trial, row in pairs]
        return np.linalg.inv(np.reshape(covariance, (len(trials),) * 2)), np.ravel(residuals)
