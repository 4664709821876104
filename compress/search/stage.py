"""The search: screen backbones with short trials, then prune the best while accuracy allows."""

import math
from typing import NamedTuple

from compress.quantize.result import QuantizedModel
from compress.runtime import progress
from compress.runtime.clock import Clock
from compress.runtime.parallel import cores
from compress.search.backbones import Backbone
from compress.search.budget import FILL, POINTS_PER_DOUBLING, Budget, Status
from compress.search.evaluator import Evaluator
from compress.search.latency import slowness
from compress.search.screening import screen
from compress.search.student import Student

SCREENING_SHARE = 0.4
SHORT_TRIAL_SHARE = 0.03  # of the time, for training one short trial
# Training an image takes a core about six inferences, and a start must get this many images.
TRAINING_COST, MIN_IMAGES = 6, 20_000
GPU_GAIN = 1.5  # Small students wait on the launching of kernels, so a GPU takes few more steps.
ROUNDS, FINALISTS = 5, 2
# More training may yet make up this many points, or this share of the student's error if larger.
NEAR_MISS, NEAR_MISS_SHARE = 0.4, 0.05
CLEARLY_SLOWER = 1.2
SAME_SPEED = 0.93  # Of two students closer than this, no third lies usefully between.
MIN_KEEP, MAX_KEEP = 0.5, 0.86  # the fraction of its latency that a round leaves a student
# The first channels cost little to lose, and scores are too noisy to guide small steps.
FIRST_KEEP = 0.66
PREDICTABLE_KEEP = 0.75  # Below this, the latency model may be several percent out.
SAFE_FIT = 0.98  # of a limit, since the final timing will differ a little
MIN_KEEP_TO_FIT = 0.25


class Finalist(NamedTuple):
    """A student, and its measured model in one precision."""

    student: Student
    quantized: QuantizedModel


def search(
    evaluator: Evaluator, backbones: list[Backbone], teacher_ms: float, clock: Clock
) -> Finalist | None:
    """Return the best student that the time allows, or None if no backbone gave one."""
    trainable = 1e3 * clock.left * cores() / (TRAINING_COST * MIN_IMAGES)
    trainable *= slowness(evaluator.target)
    trainable *= 1 if evaluator.trainer.device.type == "cpu" else GPU_GAIN
    max_ms = trainable if evaluator.budget.limits_cost else min(trainable, teacher_ms / 2)
    trial_seconds = SHORT_TRIAL_SHARE * clock.left
    trials = screen(evaluator, backbones, max_ms, trial_seconds, clock.part(SCREENING_SHARE))
    if not trials:
        progress.note("No network could be made a student, so the teacher was quantized instead.")
        return None
    if evaluator.budget.limits_cost:
        _fit_and_train(evaluator, trials[0], clock)
    else:
        descend(evaluator, trials, clock)
        # When time is short, a backbone that needs no training may still beat the teacher.
        for backbone in backbones:
            is_met = any(_meets(evaluator.budget, each) for each in evaluator.students)
            if backbone.is_ready and not is_met:
                evaluator.add_unpruned(backbone)
    return _final(evaluator)


def descend(evaluator: Evaluator, trials: list[Student], clock: Clock) -> None:
    """Prune the best trial in rounds, each time as far as its spare accuracy allows.

    `trials` come best first, and the evaluator keeps every student that is made. `keep` is the
    fraction of its parent's latency that the next round leaves, so 1 means training only.

    After a near miss the student trains on. After a clear miss the search goes back to the anchor
    and prunes it less. The anchor is the last student that met the budget or, until one does, the
    one that the rounds began with. If no student lies usefully between the two, and the anchor
    misses too, the search moves to the most accurate of the slower trials.
    """
    budget = evaluator.budget
    parent = anchor = trials[0]
    keep = _first_keep(budget, trials)
    if parent.began_pruned and not _meets(budget, parent):
        anchor = evaluator.unpruned(parent)
        if not budget.within_reach(parent.result):
            parent, keep = anchor, _step_back(parent, anchor)
    for remaining in range(ROUNDS, 0, -1):
        if not clock.left:
            return
        parent = evaluator.next_trial(parent, keep, clock.part(1 / remaining))
        # Going back to an untrained anchor that is not expected to pass would throw training away.
        is_trained = bool(anchor.losses)
        if not (is_trained or budget.within_reach(anchor.result)):
            anchor = parent
        score, ms, _ = parent.result
        spare = budget.spare(score)
        # More training may make up a near miss, unless it has just failed to.
        has_trained_on = keep == 1 and _meets(budget, anchor)
        near = 0 if has_trained_on else max(NEAR_MISS, NEAR_MISS_SHARE * score.error)
        keep = 1
        if spare >= 0:
            anchor, keep = parent, _affordable_keep(spare)
        elif spare >= -near:
            continue
        elif parent.modelled_ms < SAME_SPEED * anchor.modelled_ms:
            parent, keep = anchor, _step_back(parent, anchor)
        elif not _meets(budget, anchor) and (
            larger := [trial for trial in trials if trial.result.ms > CLEARLY_SLOWER * ms]
        ):
            parent = anchor = min(larger, key=lambda trial: trial.result.score.drop)


def _first_keep(budget: Budget, trials: list[Student]) -> float:
    """Return the fraction of latency to keep in the first round.

    Prune hard, unless a slightly smaller trial of the same backbone has already failed.
    """
    leader, *others = trials
    score = leader.result.score
    if any(
        other.backbone is leader.backbone
        and FIRST_KEEP * leader.modelled_ms <= other.modelled_ms < leader.modelled_ms
        and not budget.within_reach(other.result)
        for other in others
    ):
        return _affordable_keep(budget.spare(score))
    keep = _affordable_keep(budget.spare(score, fully_trained=False) / 2)
    return keep if keep == 1 or leader.began_pruned else min(keep, FIRST_KEEP)


def _step_back(missed: Student, anchor: Student) -> float:
    """Return the fraction of the anchor's latency that lies half way to the student that missed."""
    return min(1, math.sqrt(missed.modelled_ms / anchor.modelled_ms))


def _meets(budget: Budget, student: Student) -> bool:
    return budget.outcome(student.result) is Status.MET


def _affordable_keep(spare: float) -> float:
    """Return the fraction of latency to keep, given the points of accuracy to spare."""
    if spare < 0:
        return 1
    return min(MAX_KEEP, max(MIN_KEEP, 2 ** (-spare / POINTS_PER_DOUBLING)))


def _fit_and_train(evaluator: Evaluator, student: Student, clock: Clock) -> None:
    """Prune the student to fit the latency or size limit, and train it for the remaining time.

    Measuring is slow, so it is repeated only after heavy pruning and at the end.
    """
    keep = _keep_to_fit(evaluator, student)
    for _ in range(ROUNDS):
        if keep >= PREDICTABLE_KEEP or not clock.left:
            break
        student = evaluator.next_trial(student, keep, clock.part(0.15))
        keep = _keep_to_fit(evaluator, student)
    if clock.left or keep < 1:
        student = evaluator.next_trial(student, keep, clock.part())
        if PREDICTABLE_KEEP <= (keep := _keep_to_fit(evaluator, student)) < 1:
            evaluator.next_trial(student, keep, Clock(SHORT_TRIAL_SHARE * clock.seconds))


def _keep_to_fit(evaluator: Evaluator, student: Student) -> float:
    """Measure the student, and return the fraction of it that would fit the limits."""
    evaluator.measure(student)
    excess = min(map(evaluator.budget.excess, evaluator.measured_results(student)))
    return 1 if excess <= SAFE_FIT else max(MIN_KEEP_TO_FIT, FILL / excess)


def _final(evaluator: Evaluator) -> Finalist:
    """Measure the students that are best by estimate, and return the best measured model."""
    rank, outcome = evaluator.budget.rank, evaluator.budget.outcome

    def best_known(student: Student) -> tuple[Status, float]:
        return min(map(rank, evaluator.measured_results(student) or [student.result]))

    for _ in range(FINALISTS):  # Each measurement also corrects the estimates for its backbone.
        evaluator.measure(min(evaluator.students, key=best_known))
    finalists = [Finalist(s, each) for s in evaluator.students for each in s.quantized_models]
    student, best = min(finalists, key=lambda each: rank(evaluator.result_of(each.quantized)))
    reached = outcome(evaluator.result_of(best))

    def serves_as_well(each: QuantizedModel) -> bool:
        is_accurate = each.result.accurate or each is best
        return outcome(evaluator.result_of(each)) is reached and is_accurate

    assert student.file
    chosen = evaluator.quantizer(student.file).choose(student.quantized_models, serves_as_well)
    return Finalist(student, chosen)
