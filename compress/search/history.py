"""What the search knows, as plain values: its starting points and the trials that it has run."""

from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import NamedTuple, Self

TEACHER = "the teacher"


@dataclass(frozen=True)
class Score:
    """A model's accuracy on `val` in percent, and how far it falls short of the teacher's."""

    top1: float
    error: float  # the soft error
    drop: float  # the soft error minus the teacher's
    noise: float  # the standard error of the drop

    def worse_by(self, points: float) -> Self:
        return replace(self, error=self.error + points, drop=self.drop + points)


@dataclass(frozen=True)
class Result:
    """A model's score, latency and file size. It names a precision if it was measured."""

    score: Score
    ms: float
    mb: float
    precision: str | None = None


class Costs(NamedTuple):
    """The seconds that each kind of work takes on one network."""

    prune: float = 0
    step: float = 0
    score: float = 0
    measure: float = 0  # to export it, quantize it and time it
    test: float = 0  # to score its float and its quantized file on `test`, if it ships


NO_COSTS = Costs()


@dataclass(frozen=True)
class Proposal:
    """A student to make from the trial `parent`, or else from the starting point itself."""

    start: int
    parent: int | None
    resolution: int
    keep: float = 1  # the share of its latency, at the new resolution, that pruning leaves
    keep_size: float = 1  # the share of its parameters that pruning leaves, at most
    seconds: float = 0  # for the whole trial; with 0, there is no training


@dataclass(frozen=True)
class Measurement:
    """A request to export a trial, and to time and score it in each precision."""

    trial: int


@dataclass(frozen=True)
class Trial:
    """A network that was made and scored. The teacher is trial 0, and has no proposal."""

    number: int | None  # None for the probe of a starting point
    proposal: Proposal | None
    estimate: Result
    costs: Costs  # as predicted from the network alone
    spent: Costs = NO_COSTS  # as timed; 0 for work that was not done
    kept: float = 1  # the share of the latency that pruning really left
    steps: int = 0
    size: tuple[int, int] = (0, 0)  # of its input
    macs: int = 0
    measured: tuple[Result, ...] = ()  # one for each precision, the preferred one first


@dataclass(frozen=True)
class Start:
    """A backbone, whole or truncated after the module `end`, that students can be made from."""

    backbone: str
    end: str | None
    ms: dict[int, float]  # the modelled latency at each resolution that it runs at
    knows_classes: bool  # If not, its head is only a linear probe.
    probe: Trial


@dataclass(frozen=True)
class History:
    """Everything that the policy decides from. A trial's number is its index."""

    teacher: Result  # in float32, which ships if nothing better is measured
    starts: tuple[Start, ...]
    trials: tuple[Trial, ...]
    failed: tuple[Proposal | Measurement, ...] = ()  # those that raised an error

    def after(self, trial: Trial) -> Self:
        """Return the history with a new trial added, or with one replaced that was measured."""
        assert trial.number is not None
        earlier, later = self.trials[: trial.number], self.trials[trial.number + 1 :]
        return replace(self, trials=(*earlier, trial, *later))

    def backbone(self, trial: Trial) -> str:
        return self.starts[trial.proposal.start].backbone if trial.proposal else TEACHER

    def has_failed(self, start: int) -> bool:
        """Return whether making or measuring a student of this starting point raised an error."""
        made = (
            self.trials[x.trial].proposal if isinstance(x, Measurement) else x for x in self.failed
        )
        return any(each and each.start == start for each in made)

    def smallest(self, start: int) -> Trial | None:
        """Return a trial that shows how far this start can be pruned, if pruning has run out.

        It has run out if it removed less than half, in logarithms, of what was asked.
        """
        for trial in reversed(self.trials):
            if (asked := trial.proposal) and asked.start == start:
                parent = self.trials[asked.parent] if asked.parent else self.starts[start].probe
                kept = min(trial.kept, trial.estimate.mb / parent.estimate.mb)
                if kept**2 > min(asked.keep, asked.keep_size):
                    return trial
        return None

    def lineage(self, trial: Trial) -> list[Trial]:
        """Return the trials that led from a starting point to this one, which comes last."""
        if trial.number is None or trial.proposal is None:
            return []
        parent = trial.proposal.parent
        return [*(self.lineage(self.trials[parent]) if parent else []), trial]

    def measured_relatives(self, trial: Trial) -> list[Trial]:
        """Return the measured students of this trial's backbone."""
        backbone = self.backbone(trial)
        return [t for t in self.trials[1:] if t.measured and self.backbone(t) == backbone]

    def expected(self, trial: Trial) -> Result:
        """Return the trial's estimate, corrected by the nearest measurement of its backbone."""
        own = trial.estimate
        if not (relatives := self.measured_relatives(trial) if trial.proposal else []):
            return own
        nearest = min(relatives, key=lambda t: max(t.estimate.ms / own.ms, own.ms / t.estimate.ms))
        found, estimated = nearest.measured[0], nearest.estimate
        return Result(
            own.score.worse_by(max(0, found.score.drop - estimated.score.drop)),
            own.ms * found.ms / estimated.ms,
            own.mb * found.mb / estimated.mb,
        )

    def to_ship(self, trial: Trial) -> float:
        """Return the seconds that measuring and testing the trial will still take."""
        costs = self.costs(trial)
        return costs.test + (0 if trial.measured else costs.measure)

    def costs(self, trial: Trial) -> Costs:
        """Return the trial's predicted costs, corrected by how long such work has really taken."""
        if trial.proposal is None:
            return trial.costs
        backbone = self.backbone(trial)
        relatives = [t for t in self.trials[1:] if self.backbone(t) == backbone]

        def correction(kind: int) -> float:
            for trials in (relatives, self.trials[1:]):
                if ratios := [t.spent[kind] / t.costs[kind] for t in trials if t.spent[kind]]:
                    return geometric_mean(ratios[-3:])
            return 1

        return Costs(*(cost * correction(kind) for kind, cost in enumerate(trial.costs)))
