"""The first history of a search: the teacher, and the starting points that each backbone offers."""

import math
from collections.abc import Iterator

from compress.networks.network import runs
from compress.runtime import progress
from compress.runtime.clock import Clock
from compress.search.backbones import Backbone
from compress.search.evaluator import Evaluator
from compress.search.history import Proposal, Result, Score, Start, Trial
from compress.search.probes import linear_probes
from compress.shrink.depth import truncated_at

SHORTEST = 1 / 3  # the least share of its latency that truncating a backbone leaves
WORTH_MORE_LAYERS = 0.85  # A longer start must cut the error of a shorter one to this share.


def starting_points(evaluator: Evaluator, teacher: Result, clock: Clock) -> tuple[Start, ...]:
    """Probe the backbones while the clock allows. The teacher's own start costs no time."""
    starts: list[Start] = []
    for backbone in evaluator.backbones.values():
        if starts and backbone.name and not clock.left:
            progress.note(f"There was no time to try {backbone}.")
            continue
        with evaluator.tolerating_failure(str(backbone)), progress.task(f"Probing {backbone}"):
            starts += list(_starts_of(evaluator, backbone, teacher, len(starts)))
    return tuple(starts)


def _starts_of(
    evaluator: Evaluator, backbone: Backbone, teacher: Result, first: int
) -> Iterator[Start]:
    """Yield the backbone truncated where it probes best, and whole. They count from `first`."""
    own = min(backbone.network.preprocess.size)
    resized = {size: backbone.network.at(size) for size in backbone.resolutions}
    resized = {size: each for size, each in resized.items() if size == own or runs(each)}
    is_the_teacher = not (backbone.name or evaluator.teacher.members)
    is_chosen = not backbone.name or backbone.name == evaluator.recipe.student
    if not is_chosen and backbone.ms(resized[min(resized)]) > teacher.ms:
        progress.say(f"Skipping {backbone}: it is slower than the teacher at any resolution.")
        return

    middle = math.sqrt(min(resized) * max(resized))
    is_ready = backbone.network.can_predict
    resolution = own if is_ready else min(resized, key=lambda size: abs(size - middle))
    network, val = resized[resolution], evaluator.val

    def ms(size: int, end: str | None) -> float:
        structure = resized[size].structure
        removed = structure.within(*structure.exits[end]) if end else []
        return backbone.latency(structure.layers) - backbone.latency(removed)

    scores: dict[str | None, Score]
    if is_ready:
        scores = {None: val.teacher if is_the_teacher else val.score(network)}
    else:
        exits = network.structure.exits if network.trained else {}
        ends = [end for end in exits if ms(resolution, end) > SHORTEST * ms(resolution, None)]
        scores = linear_probes(network, ends, evaluator.views, val.sample)

    number, to_beat = first, math.inf
    for end, score in sorted(scores.items(), key=lambda each: ms(resolution, each[0])):
        if end and score.error > WORTH_MORE_LAYERS * to_beat:
            continue
        if short := truncated_at(network, end) if end else network:
            table = {size: ms(size, end) for size in resized}
            estimate = evaluator.estimated(backbone, short, score)
            probe = Trial(
                None, Proposal(number, None, resolution), estimate, evaluator.costs(short)
            )
            yield Start(str(backbone), end, table, is_ready, probe)
            number, to_beat = number + 1, score.error
