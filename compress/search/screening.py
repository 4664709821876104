"""Screening: short trials of several backbones, to find the one that gets the remaining time."""

import math
from collections.abc import Iterator
from itertools import pairwise

from compress.errors import TargetError
from compress.networks.teachers import WeakTeacher
from compress.runtime import distributed, progress
from compress.runtime.clock import Clock
from compress.search.backbones import PROBE_OPTIMISM, Backbone, StartingPoint, nearest_resolution
from compress.search.budget import FILL, INT8_GAIN, POINTS_PER_DOUBLING, Budget
from compress.search.evaluator import Evaluator
from compress.search.student import Student

# A larger input with fewer blocks and channels beats a smaller one left whole.
HEADROOM = 1.12
MAX_SLOWDOWN = 1.6  # A start this many times slower than a good trial is skipped.
MILD = 2.5  # Pruning is mild if it makes a network up to this many times faster.
TRUNCATION_GAIN = 1.5  # about the speedup that truncating a network gives
# The latency model does not price these operators, and with them int8 gains little.
SMOOTH = {"hardswish", "silu", "gelu", "mish"}
SMOOTH_COST = 1.25


def screen(
    evaluator: Evaluator, backbones: list[Backbone], max_ms: float, seconds: float, clock: Clock
) -> list[Student]:
    """Run a short trial of each backbone, then of other resolutions. Return them, best first.

    `max_ms` is the highest latency that there is time to train. Each trial trains for `seconds`. A
    backbone that fails is skipped, unless the user named it or other processes are training too.
    """
    budget = evaluator.budget
    trials: list[Student] = []
    for backbone in backbones:
        backbone.speed = _guessed_speed(evaluator, backbone)
    guessed = [backbone for backbone in backbones if backbone.speed < 1]

    def rank(trial: Student) -> tuple[bool, float]:
        return budget.screening_rank(trial.result)

    def enter(backbone: Backbone, start: StartingPoint) -> None:
        """Run a short trial. A leader whose int8 speed is only a guess is then measured."""
        affordable = _affordable(budget, backbone, max_ms)
        trials.append(evaluator.first_trial(backbone, start, affordable, seconds))
        trials.sort(key=rank)
        while (leader := trials[0]).backbone in guessed:
            guessed.remove(leader.backbone)
            evaluator.measure(leader)
            trials.sort(key=rank)

    teacher_is_near = any(_is_near_teacher(evaluator, backbone, max_ms) for backbone in backbones)
    for backbone in backbones:
        if trials and not clock.left:
            break
        # If mild pruning of the teacher will do, another network must probe well at once.
        doubted = teacher_is_near and backbone.name is not None
        to_beat = HEADROOM**2 * max_ms if doubted else math.inf
        if trials and not budget.limits_cost and budget.within_reach(trials[0].result):
            to_beat = min(to_beat, MAX_SLOWDOWN * trials[0].result.ms)
        try:
            if budget.limits_cost:
                start = _filling_start(evaluator, backbone, max_ms, trials)
            else:
                start = _first_start(evaluator, backbone, max_ms, to_beat, doubted)
            if start:
                enter(backbone, start)
            else:
                progress.say(f"Skipping {backbone}: it is too slow at any useful resolution.")
        except (OSError, TargetError, WeakTeacher):
            raise
        except Exception as error:  # An unknown architecture can fail in any way.
            if evaluator.recipe.student or distributed.world_size() > 1:
                raise
            for students in (trials, evaluator.students):
                students[:] = [each for each in students if each.backbone is not backbone]
            progress.note(f"No student could be made from {backbone}: {error}")

    while trials and clock.left > seconds:
        tried = [(trial.backbone, trial.resolution) for trial in trials]
        untried = [each for each in _next_to_try(budget, trials) if each not in tried]
        if not untried:
            break
        backbone, resolution = untried[0]
        enter(backbone, evaluator.linear_probe(backbone, resolution))
    return trials


def _is_near_teacher(evaluator: Evaluator, backbone: Backbone, max_ms: float) -> bool:
    """Return whether this is the teacher, and mild pruning makes it fast enough to train."""
    highest = backbone.resolutions[-1]
    return backbone.name is None and evaluator.whole_ms(backbone, highest) <= MILD * max_ms


def _guessed_speed(evaluator: Evaluator, backbone: Backbone) -> float:
    """Return a guess at the backbone's latency in its best precision, over the modelled one."""
    if backbone.network.structure.kinds & SMOOTH:
        return SMOOTH_COST

    may_use_int8 = evaluator.recipe.precision == "auto" or evaluator.recipe.forces_integers
    return 1 / INT8_GAIN if may_use_int8 else 1


def _next_to_try(budget: Budget, trials: list[Student]) -> Iterator[tuple[Backbone, int]]:
    """Yield the leader's neighbouring resolutions, then higher ones for fast trials that missed."""
    leader, *others = trials
    best = leader.result
    if budget.limits_cost or not (budget.within_reach(best) or leader.began_pruned):
        yield from _neighbour(leader, 1)
    spare = 0 if budget.limits_cost else budget.spare(best.score, fully_trained=False)
    if budget.limits_cost or spare > 2 * POINTS_PER_DOUBLING:
        yield from _neighbour(leader, -1)
    for trial in others:
        for backbone, resolution in _neighbour(trial, 1):
            would_be_faster = trial.result.ms * (resolution / trial.resolution) ** 2 < best.ms
            if would_be_faster and not budget.within_reach(trial.result):
                yield backbone, resolution


def _neighbour(trial: Student, direction: int) -> Iterator[tuple[Backbone, int]]:
    """Yield the trial's backbone at the next higher (1) or lower (-1) resolution, if any."""
    resolutions = trial.backbone.resolutions
    beyond = [each for each in resolutions if direction * (each - trial.resolution) > 0]
    if beyond:
        yield trial.backbone, beyond[0 if direction > 0 else -1]


def _affordable(budget: Budget, backbone: Backbone, max_ms: float) -> float:
    """Return the highest modelled latency that can be trained and that fits the budget."""
    return min(max_ms, FILL * (budget.latency or math.inf) / backbone.speed)


def _filling_start(
    evaluator: Evaluator, backbone: Backbone, max_ms: float, rivals: list[Student]
) -> StartingPoint | None:
    """Return a starting point that is a little slower than the budget allows.

    Return None if it would have to be heavily pruned, and one of `rivals` did not.
    """
    resolutions, max_ms = backbone.resolutions, _affordable(evaluator.budget, backbone, max_ms)
    whole_ms, mild_ms = evaluator.whole_ms, TRUNCATION_GAIN * MILD * max_ms
    rival_ms = (whole_ms(each.backbone, each.resolution) for each in rivals)
    if whole_ms(backbone, resolutions[0]) > mild_ms and any(ms <= mild_ms for ms in rival_ms):
        return None
    filling = (each for each in resolutions if whole_ms(backbone, each) >= max_ms)
    start = evaluator.linear_probe(backbone, next(filling, resolutions[-1]))
    wanted = HEADROOM * start.resolution * (max_ms / start.ms) ** 0.5
    resolution = nearest_resolution(backbone.network, wanted) or start.resolution
    return start.at(min(max(resolution, start.resolution), resolutions[-1]))


def _first_start(
    evaluator: Evaluator, backbone: Backbone, max_ms: float, to_beat: float, doubted: bool
) -> StartingPoint | None:
    """Return a start just above the lowest resolution whose probe is accurate enough.

    If no probe is, return the last one tried, unless the backbone is `doubted`. Return None if the
    start is slower than `to_beat`.
    """
    resolutions = backbone.resolutions
    allowed = evaluator.val.metric.teacher_error + (evaluator.budget.max_drop or 0)
    for resolution, larger in pairwise([*resolutions, resolutions[-1]]):
        if evaluator.whole_ms(backbone, resolution) > TRUNCATION_GAIN * to_beat:
            return None
        start = evaluator.linear_probe(backbone, resolution)
        if PROBE_OPTIMISM * start.error <= allowed:
            raised = nearest_resolution(backbone.network, HEADROOM * resolution) or resolution
            start = start.at(min(raised, resolutions[-1]))
            return start if start.ms <= to_beat else None
        if start.ms * (larger / resolution) ** 2 > 3 * max_ms:  # The next needs heavy pruning.
            break
    return start if start.ms <= to_beat and not doubted else None
