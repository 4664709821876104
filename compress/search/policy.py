"""Deciding what to try next: the student with the highest expected improvement for its cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from compress.search.budget import CAUTION, Budget
from compress.search.forecast import LUCK, Forecast
from compress.search.history import History, Measurement, Proposal, Result, Trial

KEEPS = np.array([1, 0.85, 0.72, 0.6, 0.5, 0.35])  # the shares of latency that pruning may leave
FILL = 0.93  # the share of a latency or size limit to aim at
# A network's first training gets this share of the search's time, and these steps if it can.
FIRST_SHARE, FIRST_STEPS = 0.04, 100
THRIFT = 0.1  # How strongly a cheap trial is preferred. At 0, its cost does not count.
MIN_GAIN = 0.01  # The search ends when no trial is expected to improve on the best by this share.


class Option(NamedTuple):
    """A proposal, its expected improvement, and that improvement weighed against its cost."""

    proposal: Proposal
    gain: float
    value: float

    @property
    def trains(self) -> bool:
        return self.proposal.seconds > 0


@dataclass(frozen=True)
class Policy:
    """A pure function from the history and the time left to the next thing to do."""

    budget: Budget
    seconds: float  # that the whole search has
    earlier_trials: int = 0  # those that were made before these seconds began

    def propose(self, history: History, left: float) -> Proposal | Measurement | None:
        """Return the next trial or measurement, or None when the search is over.

        The leader is the best trial so far. The time to ship it is held back, so that it can ship
        whatever happens next, unless that time promises more if it is spent on another trial.
        `left` is negative once the time is overrun.
        """
        late = left + FIRST_SHARE * self.seconds
        usable = [
            trial
            for number, trial in enumerate(history.trials)
            if trial.measured
            or (history.to_ship(trial) <= late and Measurement(number) not in history.failed)
        ]
        leader, forecast = self.budget.best(history, usable), Forecast(history, self.budget.margin)
        if leader and self._fits_only_by_guess(history, leader):
            return Measurement(0)
        options = self._worthwhile(forecast, leader, left)
        if leader and not leader.measured:
            fallback = self.budget.best(history, [t for t in history.trials if t.measured])
            gambles = self._worthwhile(forecast, fallback, left)
            safe, risky = (max((o.gain for o in each), default=0) for each in (options, gambles))
            if risky > safe + self._stake(history, leader, fallback):
                options = gambles
        if not options:
            return Measurement(leader.number or 0) if leader and not leader.measured else None
        proposal = max(options, key=lambda option: option.value).proposal
        if proposal.parent and self._needs_measuring(history, proposal):
            return Measurement(proposal.parent)
        return proposal

    def _fits_only_by_guess(self, history: History, leader: Trial) -> bool:
        """Return whether the teacher leads only because int8 is expected to fit the limits.

        Hardly any student would beat it, so the guess must be tested before it ends the search.
        """
        fits_in_int8 = (
            self.budget.excess(leader.estimate) <= 1 < self.budget.excess(history.teacher)
        )
        return fits_in_int8 and not (leader.number or leader.measured)

    def _worthwhile(self, forecast: Forecast, leader: Trial | None, left: float) -> list[Option]:
        """Return the options that may beat this leader, and that leave the time to ship it."""
        history = forecast.history
        best, reserve = self._to_beat(history, leader), history.to_ship(leader) if leader else 0
        # A trial that only changed the resolution has the same children as its parent.
        parents = [start.probe for start in history.starts]
        parents += [t for t in history.trials[1:] if t.steps or t.kept < 1]
        parents = [t for t in parents if t.proposal and not history.has_failed(t.proposal.start)]
        # Little data cannot fill a training's time. What it saves must not buy ever more trials.
        own = history.trials[self.earlier_trials :]
        left = min(left, self.seconds - sum(each.proposal.seconds for each in own if each.proposal))
        options = [o for p in parents for o in self._options(forecast, p, best, left, reserve)]
        # Until a student passes, even an unlikely training is the best use of the time.
        for_training = MIN_GAIN if leader and leader.number else 0
        return [o for o in options if o.gain > (for_training if o.trains else MIN_GAIN)]

    def _to_beat(self, history: History, leader: Trial | None) -> Result:
        """Return the leader's result, with the latency that it counts as having."""
        if leader is None:
            return history.teacher
        result = self.budget.best_result(history, leader)
        if self.budget.limits_cost:
            return result
        return replace(result, ms=self.budget.rank_trial(history, leader)[1])

    def _stake(self, history: History, leader: Trial, fallback: Trial | None) -> float:
        """Return the gain that is lost if the fallback ships instead of the leader."""
        held, instead = self._to_beat(history, leader), self._to_beat(history, fallback)
        if self.budget.limits_cost:
            return math.inf if self.budget.excess(held) <= 1 else 0
        return math.log(instead.ms / held.ms)

    def _needs_measuring(self, history: History, proposal: Proposal) -> bool:
        """Return whether to measure the parent first, before more time goes into its estimate.

        That is done until a student of its backbone is known to fit any latency or size limit. A
        parent that loses too much accuracy could not ship, so it is not worth the time.
        """
        parent = history.trials[proposal.parent or 0]
        results = (each for t in history.measured_relatives(parent) for each in t.measured)
        misses, _ = self.budget.rank_trial(history, parent)
        return (
            not parent.measured
            and (self.budget.limits_cost or not misses)
            and 2 * history.costs(parent).measure < proposal.seconds
            and not any(self.budget.excess(each) <= 1 for each in results)
        )

    def _options(
        self, forecast: Forecast, parent: Trial, best: Result, left: float, reserve: float
    ) -> Iterator[Option]:
        """Yield the parent's best child without training and its best with it.

        A trained child is judged by how it would stand after half of the time that is left, so a
        slow learner is not lost. It gets only twice its lineage's time, so a mistake costs little.
        """
        assert parent.proposal
        history, now = forecast.history, forecast.history.expected(parent)
        resolution, keep, keep_size, ms = self._children(history, parent, now)
        costs, scale = history.costs(parent), (ms / now.ms) ** 0.75
        # A starting point has yet to be made, unless it is the teacher itself.
        is_unmade = parent.number is None and parent.estimate.score != history.teacher.score
        fits_head = is_unmade and not history.starts[parent.proposal.start].knows_classes
        prunes = (keep < 1) | (keep_size < 1)
        fixed = (prunes | fits_head) * costs.prune * (scale / keep**0.75) + costs.score * scale
        shipping = costs.measure * np.maximum(1, scale) ** 0.5 + costs.test * scale
        spare = np.maximum(1e-3, left - np.maximum(reserve, shipping))
        first = FIRST_SHARE * self.seconds
        least = np.maximum(first, FIRST_STEPS * costs.step * scale)
        horizon = np.where(spare / 2 > np.maximum(2 * first, fixed + least), spare / 2, spare)
        invested = sum(t.proposal.seconds for t in history.lineage(parent) if t.proposal)
        seconds = np.minimum(horizon, fixed + np.maximum(least, 2 * invested))
        kept = np.minimum(keep, keep_size**0.5)
        can_be_made = ~prunes | _is_reachable(history, parent, resolution, ms, keep_size * now.mb)
        is_feasible = can_be_made & (fixed <= spare)

        for trains in (False, True):
            steps = trains * np.maximum(0, horizon - fixed) / (costs.step * scale)
            mean, deviation = forecast.predict(parent, resolution, kept, steps)
            gain = self._gain(forecast, parent, best, ms, mean, deviation)
            value = gain * (horizon / (seconds if trains else fixed)) ** THRIFT
            is_new = trains or is_unmade or prunes | (resolution != parent.proposal.resolution)
            is_long = (3 * steps >= FIRST_STEPS) & (2 * horizon >= first)
            is_useful = is_feasible & is_new & (gain > 0) & (is_long | (not trains))
            for at in sorted(np.flatnonzero(is_useful), key=lambda at: -value[at]):
                shape = int(resolution[at]), float(keep[at]), keep_size
                proposal = Proposal(
                    parent.proposal.start, parent.number, *shape, trains * float(seconds[at])
                )
                if not _was_tried(history, proposal):
                    yield Option(proposal, gain[at], value[at])
                    break

    def _children(
        self, history: History, parent: Trial, now: Result
    ) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """Return the resolution, `keep`, `keep_size` and latency of the children to consider."""
        assert parent.proposal
        table, budget = history.starts[parent.proposal.start].ms, self.budget
        resolution = np.array(list(table))
        ms = now.ms * np.array(list(table.values())) / table[parent.proposal.resolution]
        if not budget.limits_cost:
            keep = np.tile(KEEPS, len(table))
            return resolution.repeat(len(KEEPS)), keep, 1.0, ms.repeat(len(KEEPS)) * keep

        def share_to_fit(cost: np.ndarray | float, limit: float | None) -> np.ndarray:
            share = FILL * (limit or math.inf) / cost
            return np.where(share < FILL**0.5, share, 1)

        keep = share_to_fit(ms, budget.latency)
        return resolution, keep, float(share_to_fit(now.mb, budget.size)), ms * keep

    def _gain(
        self,
        forecast: Forecast,
        parent: Trial,
        best: Result,
        ms: np.ndarray,
        mean: np.ndarray,
        deviation: np.ndarray,
    ) -> np.ndarray:
        """Return each child's expected improvement, as a share of `best`'s latency or level."""
        history, budget, own = forecast.history, self.budget, parent.estimate.score
        quantizing = history.expected(parent).score.drop - own.drop
        # A logistic law has the long tails of real trials. With its scale capped, a hopeless child
        # cannot win by being uncertain.
        scale = np.minimum(deviation, 2.5 * LUCK) / 1.7
        if budget.limits_cost:
            error = best.score.error if budget.excess(best) <= 1 else 100
            to_beat = math.sqrt(max(0.01, error + budget.margin * best.score.noise - quantizing))
            return scale * np.logaddexp(0, (to_beat - mean) / scale) / to_beat
        allowed = history.teacher.score.error + (budget.max_drop or 0) - quantizing
        noise = own.noise * math.sqrt(max(0, allowed) / max(own.error, allowed, 0.01))
        # A child gains more with each part of a standard error that it has to spare.
        spare = np.linspace(0, 1, 3)[:, None]
        added = (budget.margin_after(history.trials) - budget.margin + spare) * noise
        reaches = np.exp(-np.logaddexp(0, (mean - np.sqrt(np.maximum(0, allowed - added))) / scale))
        gains = np.maximum(0, np.log(best.ms / ms / CAUTION ** (1 - spare)))
        return (reaches * np.diff(gains, axis=0, prepend=0)).sum(0)


def _is_reachable(
    history: History, parent: Trial, resolution: np.ndarray, ms: np.ndarray, mb: float
) -> np.ndarray:
    """Return whether pruning can give each latency and the size, as far as the history shows."""
    assert parent.proposal
    if not (smallest := history.smallest(parent.proposal.start)):
        return np.full(len(ms), True)
    assert smallest.proposal
    least, table = history.expected(smallest), history.starts[parent.proposal.start].ms
    resizing = np.array([table[size] for size in resolution]) / table[smallest.proposal.resolution]
    return (ms >= least.ms * resizing) & (mb >= least.mb)


def _was_tried(history: History, proposal: Proposal) -> bool:
    """Return whether a trial made the same student. More training starts from that trial."""
    return any(
        replace(tried, seconds=proposal.seconds) == proposal
        and bool(tried.seconds) >= bool(proposal.seconds)
        for trial in history.trials
        if (tried := trial.proposal)
    )
