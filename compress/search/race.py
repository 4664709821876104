"""Training several starts briefly, to find the one that deserves the rest of the time."""

import math
from collections.abc import Iterator
from itertools import pairwise

from compress.errors import TargetError
from compress.networks.teachers import WeakTeacher
from compress.runtime import distributed, progress
from compress.runtime.clock import Clock
from compress.search.budget import FILL, INT8_GAIN, POINTS_A_DOUBLING, Budget
from compress.search.origins import PROBE_OPTIMISM, Origin, Start, nearest_side
from compress.search.student import Student
from compress.search.workshop import Workshop

# A larger input with fewer blocks and channels beats a smaller one left whole.
HEADROOM = 1.12
RIVAL = 1.6  # A start this many times slower than a good racer is not tried: int8 gives less.
MILD = 2.5  # A cut that makes a network up to this many times faster is mild.
SHORTENING = 1.5  # about the speed that an earlier end gives
# The latency model does not price these operators, and with them int8 gains little.
SMOOTH = {"hardswish", "silu", "gelu", "mish"}
SMOOTH_COST = 1.25


def race(
    shop: Workshop, origins: list[Origin], most_ms: float, heat: float, clock: Clock
) -> list[Student]:
    """One start of each origin, then other input sizes; the most promising comes back first."""
    budget = shop.budget
    racers: list[Student] = []
    for origin in origins:
        origin.speed = _guessed_speed(shop, origin)
    guessed = [origin for origin in origins if origin.speed < 1]

    def enter(origin: Origin, start: Start) -> None:
        racers.append(shop.begin(origin, start, _affordable(budget, origin, most_ms), heat))
        racers.sort(key=lambda racer: budget.promise(racer.standing))
        # A lead that rests on a guess about int8 is worth an export and a calibration.
        while (leader := racers[0]).origin in guessed:
            guessed.remove(leader.origin)
            shop.measure(leader)
            racers.sort(key=lambda racer: budget.promise(racer.standing))

    teacher_is_near = any(_is_near_teacher(shop, origin, most_ms) for origin in origins)
    for origin in origins:
        if racers and not clock.left:
            break
        # Beside a teacher that needs only a mild cut, another network must show promise at once.
        doubted = teacher_is_near and origin.name is not None
        to_beat = HEADROOM**2 * most_ms if doubted else math.inf
        if racers and not budget.limits_cost and budget.within_reach(racers[0].standing):
            to_beat = min(to_beat, RIVAL * racers[0].standing.ms)
        try:
            if budget.limits_cost:
                start = _filling_start(shop, origin, _affordable(budget, origin, most_ms), racers)
            else:
                start = _first_start(shop, origin, most_ms, to_beat, doubted)
            if start:
                enter(origin, start)
            else:
                progress.say(f"Not racing {origin}: it is too slow at any size that may do.")
        except (OSError, TargetError, WeakTeacher):
            raise
        except Exception as error:  # An unknown architecture can fail in any way.
            if (
                shop.recipe.student or distributed.world_size() > 1
            ):  # The other processes cannot go on.
                raise
            racers[:] = [racer for racer in racers if racer.origin is not origin]
            shop.students[:] = [each for each in shop.students if each.origin is not origin]
            progress.note(f"No student could be cut from {origin}: {error}")

    while racers and clock.left > heat:
        tried = [(racer.origin, racer.side) for racer in racers]
        untried = [
            (origin, side)
            for origin, side in _openings(budget, racers)
            if (origin, side) not in tried
        ]
        if not untried:
            break
        origin, side = untried[0]
        enter(origin, shop.scout(origin, side))
    return racers


def _is_near_teacher(shop: Workshop, origin: Origin, most_ms: float) -> bool:
    """Whether it is the teacher, and so light that even a mild cut of it can be trained."""
    return origin.name is None and shop.whole_ms(origin, origin.sides[-1]) <= MILD * most_ms


def _guessed_speed(shop: Workshop, origin: Origin) -> float:
    """Its latency in its best precision, over the latency model's, until that is measured."""
    if origin.network.structure.kinds & SMOOTH:
        return SMOOTH_COST
    return 1 / INT8_GAIN if shop.recipe.precision == "auto" or shop.recipe.forces_integers else 1


def _openings(budget: Budget, racers: list[Student]) -> Iterator[tuple[Origin, int]]:
    """Other sizes of the leader, then a larger one of any racer that would still be faster."""
    leader, *others = racers
    best = leader.standing
    if budget.limits_cost or not (budget.within_reach(best) or leader.began_pruned):
        yield from _neighbour(leader, 1)
    if budget.limits_cost or budget.spare(best.verdict, trained_out=False) > 2 * POINTS_A_DOUBLING:
        yield from _neighbour(leader, -1)
    for racer in others:
        for origin, side in _neighbour(racer, 1):
            would_be_faster = racer.standing.ms * (side / racer.side) ** 2 < best.ms
            if would_be_faster and not budget.within_reach(racer.standing):
                yield origin, side


def _neighbour(racer: Student, direction: int) -> Iterator[tuple[Origin, int]]:
    beyond = [side for side in racer.origin.sides if direction * (side - racer.side) > 0]
    if beyond:
        yield racer.origin, beyond[0 if direction > 0 else -1]


def _affordable(budget: Budget, origin: Origin, most_ms: float) -> float:
    """In the latency model's milliseconds."""
    return min(most_ms, FILL * (budget.latency or math.inf) / origin.speed)


def _filling_start(
    shop: Workshop, origin: Origin, most_ms: float, rivals: list[Student]
) -> Start | None:
    """A little slower than `most_ms`; or none if it would be gutted, where a rival was not."""
    sides = origin.sides
    if shop.whole_ms(origin, sides[0]) > SHORTENING * MILD * most_ms and any(
        shop.whole_ms(each.origin, each.side) <= SHORTENING * MILD * most_ms for each in rivals
    ):
        return None
    filling = (side for side in sides if shop.whole_ms(origin, side) >= most_ms)
    start = shop.scout(origin, next(filling, sides[-1]))
    side = nearest_side(origin.network, HEADROOM * start.side * (most_ms / start.ms) ** 0.5)
    return start.at(min(max(side or start.side, start.side), sides[-1]))


def _first_start(
    shop: Workshop, origin: Origin, most_ms: float, to_beat: float, doubted: bool
) -> Start | None:
    """A little above the smallest input that its probe says may do, unless that is too slow."""
    sides = origin.sides
    allowed = shop.val.referee.teacher_error + (shop.budget.max_drop or 0)
    for side, larger in pairwise([*sides, sides[-1]]):
        if shop.whole_ms(origin, side) > SHORTENING * to_beat:
            return None
        start = shop.scout(origin, side)
        if PROBE_OPTIMISM * start.error <= allowed:
            start = start.at(min(nearest_side(origin.network, HEADROOM * side) or side, sides[-1]))
            return start if start.ms <= to_beat else None
        if start.ms * (larger / side) ** 2 > 3 * most_ms:  # The next would have to be gutted.
            break
    return start if start.ms <= to_beat and not doubted else None
