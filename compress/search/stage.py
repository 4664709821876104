"""The search: race briefly trained starts, then shrink the winner while accuracy allows."""

import math
from typing import NamedTuple

from compress.quantize.result import QuantizedModel
from compress.runtime import progress
from compress.runtime.clock import Clock
from compress.runtime.parallel import cores
from compress.search.budget import FILL, POINTS_A_DOUBLING, Budget, Status
from compress.search.latency import slowness
from compress.search.origins import Origin
from compress.search.race import race
from compress.search.student import Student
from compress.search.workshop import Workshop

RACE_SHARE = 0.4
HEAT_SHARE = 0.03  # for training one racer
# Training an image takes a core about six inferences, and a start must get this many images.
TRAINING_COST, FEWEST_IMAGES = 6, 20_000
GPU_GAIN = 1.5  # Small students wait on the launching of kernels, so a GPU takes few more steps.
ROUNDS, FINALISTS = 5, 2
NEAR_MISS = 0.4  # points that more training may yet make up
SAME_SPEED = 0.93  # Of two students closer than this, no third lies usefully between.
DEEPEST_CUT, SLIGHTEST_CUT = 0.5, 0.86
# A network's first channels cost almost nothing to lose, and verdicts are too noisy to creep up on.
FIRST_CUT = 0.66
FORESEEN_CUT = 0.75  # After a deeper one, the latency model may be several percent out.
SAFE_FIT = 0.98  # of a limit, since the final timing will differ a little
DEEPEST_FIT = 0.25


class Finalist(NamedTuple):
    student: Student
    variant: QuantizedModel


def search(
    shop: Workshop, origins: list[Origin], teacher_ms: float, clock: Clock
) -> Finalist | None:
    trainable = 1e3 * clock.left * cores() / (TRAINING_COST * FEWEST_IMAGES)
    trainable *= slowness(shop.target)
    trainable *= 1 if shop.trainer.device.type == "cpu" else GPU_GAIN
    most_ms = trainable if shop.budget.limits_cost else min(trainable, teacher_ms / 2)
    racers = race(shop, origins, most_ms, HEAT_SHARE * clock.left, clock.part(RACE_SHARE))
    if not racers:
        progress.note("No network could be made a student, so the teacher was quantized instead.")
        return None
    if shop.budget.limits_cost:
        _fit_and_train(shop, racers[0], clock)
    else:
        descend(shop, racers, clock)
        # When time is short, a candidate that needs no training may still beat the teacher.
        for origin in origins:
            if origin.is_ready and not any(_holds(shop.budget, each) for each in shop.students):
                shop.enter_uncut(origin)
    return _final(shop)


def descend(shop: Workshop, racers: list[Student], clock: Clock) -> None:
    """Cut as far as the spare accuracy promises; after a miss, train on, or step back."""
    budget = shop.budget
    parent = anchor = racers[0]  # The anchor is the student to step back to.
    keep = _first_cut(budget, racers)
    if parent.began_pruned and not _holds(budget, parent):
        anchor = shop.unpruned(parent)
        if not budget.within_reach(parent.standing):
            parent, keep = anchor, _step_back(parent, anchor)
    for remaining in range(ROUNDS, 0, -1):
        if not clock.left:
            return
        parent = shop.carry_on(parent, keep, clock.part(1 / remaining))
        if not (anchor.losses or budget.within_reach(anchor.standing)):
            anchor = (
                parent  # Going back to an untrained, clear miss would only throw training away.
            )
        verdict, ms, _ = parent.standing
        spare = budget.spare(verdict)
        # More training may make up a near miss, unless it has just failed to.
        spent = keep == 1 and _holds(budget, anchor)
        near = 0 if spent else max(NEAR_MISS, 0.05 * verdict.error)
        keep = 1
        if spare >= 0:
            anchor, keep = parent, _affordable_cut(spare)
        elif spare >= -near:
            continue
        elif parent.modelled_ms < SAME_SPEED * anchor.modelled_ms:
            parent, keep = anchor, _step_back(parent, anchor)
        elif not _holds(budget, anchor) and (
            larger := [racer for racer in racers if racer.standing.ms > 1.2 * ms]
        ):
            parent = anchor = min(larger, key=lambda racer: racer.standing.verdict.drop)


def _first_cut(budget: Budget, racers: list[Student]) -> float:
    """A bold one, unless the race has shown that little less of this network will do."""
    leader, *others = racers
    verdict = leader.standing.verdict
    if any(
        other.origin is leader.origin
        and FIRST_CUT * leader.modelled_ms <= other.modelled_ms < leader.modelled_ms
        and not budget.within_reach(other.standing)
        for other in others
    ):
        return _affordable_cut(budget.spare(verdict))
    keep = _affordable_cut(budget.spare(verdict, trained_out=False) / 2)
    return keep if keep == 1 or leader.began_pruned else min(keep, FIRST_CUT)


def _step_back(missed: Student, anchor: Student) -> float:
    """The share of the anchor's latency that lies half way to the student that missed."""
    return min(1, math.sqrt(missed.modelled_ms / anchor.modelled_ms))


def _holds(budget: Budget, student: Student) -> bool:
    return budget.outcome(student.standing) is Status.MET


def _affordable_cut(spare: float) -> float:
    """The share of its latency that a student should keep, with these points to spare."""
    if spare < 0:
        return 1
    return min(SLIGHTEST_CUT, max(DEEPEST_CUT, 2 ** (-spare / POINTS_A_DOUBLING)))


def _fit_and_train(shop: Workshop, student: Student, clock: Clock) -> None:
    """Cut it to fit, and spend the rest of the time on training. A measurement is dear."""
    keep = _cut_to_fit(shop, student)
    for _ in range(ROUNDS):
        if keep >= FORESEEN_CUT or not clock.left:
            break
        student = shop.carry_on(student, keep, clock.part(0.15))
        keep = _cut_to_fit(shop, student)
    if clock.left or keep < 1:
        student = shop.carry_on(student, keep, clock.part())
        if FORESEEN_CUT <= (keep := _cut_to_fit(shop, student)) < 1:
            shop.carry_on(student, keep, Clock(HEAT_SHARE * clock.seconds))


def _cut_to_fit(shop: Workshop, student: Student) -> float:
    """The share of itself that it may keep, by measurement."""
    shop.measure(student)
    excess = min(shop.budget.excess(shop.standing(variant)) for variant in student.variants)
    return 1 if excess <= SAFE_FIT else max(DEEPEST_FIT, FILL / excess)


def _final(shop: Workshop) -> Finalist:
    """Measure the best by estimate, and the next best too if the measurement disappoints."""
    rank, outcome = shop.budget.rank, shop.budget.outcome

    def best_known(student: Student) -> tuple[Status, float]:
        standings = [shop.standing(variant) for variant in student.variants] or [student.standing]
        return min(map(rank, standings))

    for _ in range(FINALISTS):  # Each measurement also corrects the estimates for its origin.
        shop.measure(min(shop.students, key=best_known))
    finalists = [
        Finalist(student, variant) for student in shop.students for variant in student.variants
    ]
    student, best = min(finalists, key=lambda finalist: rank(shop.standing(finalist.variant)))
    reached = outcome(shop.standing(best))

    def serves_as_well(each: QuantizedModel) -> bool:
        return outcome(shop.standing(each)) is reached and (each.result.accurate or each is best)

    assert student.file
    return Finalist(student, shop.quantizer(student.file).choose(student.variants, serves_as_well))
