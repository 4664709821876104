"""The search: race briefly trained starts, then shrink the winner while accuracy allows."""

import math
from typing import NamedTuple

from compress.clock import Clock
from compress.parallel import cores
from compress.quantize.stage import Variant, fastest
from compress.search.budget import POINTS_A_DOUBLING
from compress.search.origins import Origin
from compress.search.race import race
from compress.search.student import Student
from compress.search.workshop import Workshop

RACE_SHARE = 0.4
HEAT_SHARE = 0.03  # for training one racer
# Training an image takes a core about six inferences, and a start must get this many images.
TRAINING_COST, FEWEST_IMAGES = 6, 20_000
INT8_GAIN = 1.3  # A float start may be this far above a latency limit.
ROUNDS = 4
NEAR_MISS = 0.4  # points that more training may yet make up
DEEPEST_CUT, SLIGHTEST_CUT = 0.5, 0.88


class Finalist(NamedTuple):
    student: Student
    variant: Variant


def search(shop: Workshop, origins: list[Origin], teacher_ms: float, clock: Clock) -> Finalist:
    trainable = 1e3 * clock.left * cores() / (TRAINING_COST * FEWEST_IMAGES)
    trainable *= shop.target.batch / shop.target.threads
    if shop.budget.limits_cost:
        most_ms = min(trainable, INT8_GAIN * (shop.budget.latency or math.inf))
    else:
        most_ms = min(trainable, teacher_ms / 2)
    racers = race(shop, origins, most_ms, HEAT_SHARE * clock.left, clock.part(RACE_SHARE))
    if shop.budget.limits_cost:
        _fit_and_train(shop, racers[0], clock)
    else:
        _descend(shop, racers, clock)
    return _final(shop)


def _descend(shop: Workshop, racers: list[Student], clock: Clock) -> None:
    """Cut as far as the spare accuracy promises; after a miss, train on, or step back."""
    budget = shop.budget
    latest, safe = racers[0], None
    for remaining in range(ROUNDS, 0, -1):
        if not clock.left:
            return
        verdict = latest.standing.verdict
        spare, keep = budget.spare(verdict), 1.0
        if spare >= 0:
            safe = latest
            keep = min(SLIGHTEST_CUT, max(DEEPEST_CUT, 2 ** (-spare / POINTS_A_DOUBLING)))
        elif len(latest.rounds) > 1 and spare < -max(NEAR_MISS, 0.1 * verdict.error):
            if safe:
                latest, keep = safe, math.sqrt(latest.modelled_ms / safe.modelled_ms)
            elif larger := [
                racer for racer in racers if racer.standing.ms > 1.2 * latest.standing.ms
            ]:
                latest = min(larger, key=lambda racer: racer.standing.verdict.drop)
        latest = shop.carry_on(latest, keep, clock.part(1 / remaining))


def _fit_and_train(shop: Workshop, student: Student, clock: Clock) -> None:
    """Cut until a measurement shows that it fits, and spend the rest of the time on training."""
    for _ in range(ROUNDS):
        shop.measure(student)
        excess = min(shop.budget.excess(shop.standing(variant)) for variant in student.variants)
        if excess <= 0.97 or not clock.left:  # The final timing will differ a little.
            break
        student = shop.carry_on(student, max(0.25, 0.92 / excess), clock.part(0.15))
    if clock.left:
        shop.carry_on(student, 1, clock.part())


def _final(shop: Workshop) -> Finalist:
    """Measure the best by estimate, and the next best too if the measurement disappoints."""
    rank = shop.budget.rank
    for student in sorted(shop.students, key=lambda student: rank(student.standing))[:2]:
        shop.measure(student)
        if min(rank(shop.standing(variant)) for variant in student.variants)[0] == 0:
            break
    finalists = [
        Finalist(student, variant) for student in shop.students for variant in student.variants
    ]
    student, best = min(finalists, key=lambda finalist: rank(shop.standing(finalist.variant)))
    # Among the winner's forms that serve the budget as well, the usual rule decides.
    tier = rank(shop.standing(best))[0]
    peers = [
        variant
        for variant in student.variants
        if rank(shop.standing(variant))[0] == tier and (variant.form.accurate or variant is best)
    ]
    return Finalist(student, fastest(peers))
