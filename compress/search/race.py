"""Training several starts briefly, to find the one that deserves the rest of the time."""

from collections.abc import Iterator
from itertools import pairwise

from compress.clock import Clock
from compress.search.budget import POINTS_A_DOUBLING, Budget
from compress.search.origins import Origin
from compress.search.student import Student
from compress.search.workshop import Workshop

PROBE_OPTIMISM = 0.55  # Training leaves about this share of a probe's errors.
RIVAL = 2  # A start this many times slower than a good racer is not tried, even if int8 suits it.


def race(
    shop: Workshop, origins: list[Origin], most_ms: float, heat: float, clock: Clock
) -> list[Student]:
    """One start of each origin, then other input sizes; the most promising comes back first."""
    budget = shop.budget
    racers: list[Student] = []

    def enter(origin: Origin, side: int) -> Student:
        racer = shop.begin(origin, shop.scout(origin, side), most_ms, heat)
        racers.append(racer)
        return racer

    for origin in origins:
        sides = origin.sides
        if racers and not budget.limits_cost and budget.within_reach(best := racers[0].standing):
            sides = [side for side in sides if shop.whole_ms(origin, side) <= RIVAL * best.ms]
        if sides and (clock.left or not racers):
            shop.measure(enter(origin, _first_side(shop, origin, sides, most_ms)))
            racers.sort(key=lambda racer: budget.promise(racer.standing))

    while clock.left > heat:
        tried = {(racer.origin, racer.side) for racer in racers}
        if not (untried := [each for each in _openings(budget, racers) if each not in tried]):
            break
        enter(*untried[0])
        racers.sort(key=lambda racer: budget.promise(racer.standing))
    return racers


def _openings(budget: Budget, racers: list[Student]) -> Iterator[tuple[Origin, int]]:
    """Other sizes of the leader, then a larger one of any racer that would still be faster."""
    leader, *others = racers
    best = leader.standing
    if budget.limits_cost or not budget.within_reach(best):
        yield from _neighbour(leader, 1)
    if budget.limits_cost or budget.spare(best.verdict, trained_out=False) > POINTS_A_DOUBLING / 2:
        yield from _neighbour(leader, -1)
    for racer in others:
        for origin, side in _neighbour(racer, 1):
            if racer.standing.ms * (side / racer.side) ** 2 < best.ms:
                yield origin, side


def _neighbour(racer: Student, step: int) -> Iterator[tuple[Origin, int]]:
    at = racer.origin.sides.index(racer.side) + step
    if 0 <= at < len(racer.origin.sides):
        yield racer.origin, racer.origin.sides[at]


def _first_side(shop: Workshop, origin: Origin, sides: list[int], most_ms: float) -> int:
    """The smallest input that its probe says may do, unless the next would have to be gutted."""
    for side, larger in pairwise(sides):
        if shop.budget.limits_cost:
            if shop.whole_ms(origin, side) >= most_ms:
                return side
            continue
        start = shop.scout(origin, side)
        allowed = shop.referee.teacher_error + (shop.budget.max_drop or 0)
        if PROBE_OPTIMISM * start.error <= allowed or start.ms * (larger / side) ** 2 > 3 * most_ms:
            return side
    return sides[-1]
