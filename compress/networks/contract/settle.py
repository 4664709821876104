"""Settling the teacher's contract before the long work: from what is stated, then by trial."""

import math
from collections.abc import Collection
from itertools import chain, product, zip_longest

import numpy as np

from compress.data.source import names_of
from compress.data.splits import UNLABELLED, Data, Split
from compress.errors import InputError
from compress.networks.classes import NearChance, check_answers, doubtful_classes
from compress.networks.contract.alternatives import (
    Alternatives,
    activations,
    colours,
    contrasts,
    framings,
    interpolations,
    nearby_sizes,
    sizes,
    variants,
)
from compress.networks.contract.parts import SIDES, Contract, flag
from compress.networks.contract.signs import Statistics, best_by_signs
from compress.networks.contract.trial import CLEAR, Trial
from compress.networks.network import Network
from compress.runtime import progress, step_cache

MOST_IMAGES = 1024
RACE_WORK = 5e11  # MACs for one choice, which are about 230 passes of ResNet-18
TOTAL_WORK = 4 * RACE_WORK  # after which no further sweep begins
# The choices that matter most come first, since the later ones show only once those are right.
AXES: list[Alternatives] = [colours, sizes, activations, framings, interpolations]
FINE_AXES: list[Alternatives] = [nearby_sizes, framings, interpolations]
STATISTICS_WEIGHT = 1.5  # the standard errors that an e times closer fit of BatchNorms is worth
SWEEPS = 3
LIKELY = 1.0  # standard errors. It is enough once the starting contract has been shown wrong.
MATERIAL = 0.03  # a gain in accuracy that is worth stopping a run for
SIZE_DOUBT = 1.5  # A size must do better than one this many times smaller.
CHECK_IMAGES, IMAGES_A_CLASS, SECOND_LOOK = (64, 600), 2, 24
SETTLING = "Checking how the teacher takes pictures"
TRUST = "To go on as it is, pass --trust-teacher."


def settled(teacher: Network, data: Data) -> Network:
    """Return the teacher under the contract that is stated, or else clearly best.

    Raise InputError if none is clear, or if the teacher looks broken.
    """
    start = Contract.of(teacher)
    labelled = _mixed(*(_with_labels(split) for split in (data.val, data.train)))

    def work(_: step_cache.Step) -> str:
        with progress.task(SETTLING):
            if labelled:
                return _settle(teacher, labelled, data).model_dump_json()
            if "head_activation" in (free := open_parts(teacher)):
                raise InputError(
                    "With no labels, the activation in the teacher's head cannot be confirmed. "
                    f"Pass it, as in --head-activation relu.\n{factory_advice(teacher)}"
                )
            if not free:
                return start.model_dump_json()
            trial = Trial(teacher, data.train.sample(MOST_IMAGES))
            return best_by_signs(teacher, trial, free).model_dump_json()

    def inputs() -> list[object]:
        return [teacher.identity, dict(teacher.stated), names_of(labelled.files)]

    contract = Contract.model_validate_json(step_cache.cached("contract", inputs, work))
    found = contract.differences(start)
    kept = [part for part in open_parts(teacher) if part not in found]
    how = "As no other values did clearly better" if labelled else "With no labels to test them"
    sentences = [
        f"The teacher was run with {contract.flags()}.",
        f"A trial on the images found {_flags(found)}." * bool(found),
        f"{how}, {_flags(kept)} {'were' if kept[1:] else 'was'} assumed." * bool(kept),
    ]
    (progress.note if found or kept else progress.say)(" ".join(filter(None, sentences)))
    return contract.applied_to(teacher)


def open_parts(teacher: Network) -> list[str]:
    """Return the parts of the contract that neither a flag nor a file states."""
    parts = Contract.of(teacher).parts
    return [part for part in parts if teacher.stated.get(part) not in ("flags", "files")]


def _settle(teacher: Network, images: Split, data: Data) -> Contract:
    trial, start, free = Trial(teacher, images), Contract.of(teacher), open_parts(teacher)
    flagged = [part for part in start.parts if teacher.stated.get(part) == "flags"]
    # While a trial runs anyway, it also tests the flags, though it may not change them.
    best = unbound = _climb(teacher, trial, start, [*free, *flagged]) if free else start
    if set(unbound.differences(start)) & set(flagged):
        best = _climb(teacher, trial, start, free)

    count = int(np.clip(IMAGES_A_CLASS * len(images.classes), *CHECK_IMAGES))
    try:
        _check_classes(teacher, trial, best, count, data)
    except NearChance as error:
        # Several parts may be wrong at once, so that no single change shows a gain.
        unbound = _climb(teacher, trial, _best_start(trial, start), start.parts)
        if not _is_much_better(trial, unbound, best):
            raise InputError(f"{error} {_general_cure(teacher)}") from None
        if set(unbound.differences(start)) <= set(free):
            best = unbound
        _check_classes(teacher, trial, unbound, count, data)
    if _is_much_better(trial, unbound, best):
        raise InputError(
            f"{_comparison(trial, unbound, best)} If that is how it was trained, pass "
            f"{unbound.flags(unbound.differences(best))}, or leave those flags out. {TRUST}"
        )
    _require_clear(teacher, trial, best, free)
    return best


def _climb(teacher: Network, trial: Trial, start: Contract, free: Collection[str]) -> Contract:
    """Improve the contract along one axis at a time, until no change helps."""
    statistics = Statistics(teacher, trial, free)
    best = start
    if statistics.norms:  # They point to the right colours at a fraction of a race's cost.
        best = _better(trial, start, [statistics.best_colours(start)], margin=0)
    axes = AXES if best == start else AXES[1:]
    for _ in range(SWEEPS):
        before = best
        for axis in axes:
            challengers = variants(trial, best, axis(best, trial), free)
            best = _better(trial, best, challengers, CLEAR if best == start else LIKELY)
        if best == before or trial.work_done > TOTAL_WORK:
            break
    if best == start:
        return best

    # A model that was not trained as its architecture is usually had torchvision's own resize.
    bilinear = variants(trial, best, [{"interpolation": "bilinear"}], free)
    best = bilinear[0] if bilinear and trial.lead(best, bilinear[0]) < LIKELY else best
    # The remaining choices change too few answers for the labels alone to settle them.
    if statistics.norms:
        refined, gain = statistics.best_geometry(best, FINE_AXES)
        margin = -STATISTICS_WEIGHT * math.log(gain)
        return refined if trial.lead(refined, best, trial.seen(best)) > margin else best
    return _better(trial, best, variants(trial, best, nearby_sizes(best, trial), free), CLEAR)


def _better(trial: Trial, best: Contract, challengers: list[Contract], margin: float) -> Contract:
    """Return the leading challenger if it is ahead by `margin` standard errors, or else `best`."""
    challengers = [each for each in challengers if each != best]
    leader = trial.leader(best, challengers, RACE_WORK)
    return leader if leader != best and trial.lead(leader, best) > margin else best


def _best_start(trial: Trial, start: Contract) -> Contract:
    pairs = product(colours(start, trial), sizes(start, trial))
    changes = (colour | size for colour, size in pairs)
    affordable = [
        each
        for each in variants(trial, start, changes, start.parts)
        if trial.cost(each) < RACE_WORK / 500
    ]
    return trial.leader(start, affordable, 2 * RACE_WORK)


def _check_classes(
    teacher: Network, trial: Trial, contract: Contract, count: int, data: Data
) -> None:
    """Raise InputError if the answers fit another class order, or are near chance."""
    count = min(max(count, trial.seen(contract)), len(trial.images))
    targets, guesses = trial.targets[:count], teacher.task.answers(trial.logits(contract, count))
    check_answers(teacher.labels, targets, guesses)
    # Two swapped classes among many show only on more images of those two.
    doubtful = {teacher.labels[at] for at in doubtful_classes(targets, guesses)}
    seen = set(trial.images.files[:count])
    pool = _mixed(*(_with_labels(each, doubtful) for each in (data.val, data.train)))
    more = pool.take([at for at, file in enumerate(pool.files) if file not in seen])
    if more := more.evenly(min(SECOND_LOOK * len(doubtful), count)):
        again = Trial(teacher, more)
        guesses = np.concatenate([guesses, teacher.task.answers(again.logits(contract, len(more)))])
        check_answers(teacher.labels, np.concatenate([targets, again.targets]), guesses, False)


def _require_clear(teacher: Network, trial: Trial, best: Contract, free: Collection[str]) -> None:
    """Raise InputError if the trial leaves a doubt that would change the result."""
    if best != Contract.of(teacher) and {"mean", "std"} <= set(free):
        nearby = variants(trial, best, contrasts(best, trial), free)
        if _is_much_better(trial, other := trial.leader(best, nearby, RACE_WORK / 2), best):
            raise InputError(
                f"No common normalisation suits the teacher. {_comparison(trial, other, best)} "
                f"Pass the --mean and --std that it was trained with. {TRUST}"
            )

    # Too large a size would make the teacher seem slow, and every speed-up too large.
    side = min(best.input_size)
    smaller = [each for each in sorted(SIDES) if 24 <= each <= side / SIZE_DOUBT][-1:]
    changes = ({"input_size": [each]} for each in smaller if not trial.is_usual(best.input_size))
    for other in variants(trial, best, changes, free):
        if trial.leader(other, [best], 2 * RACE_WORK) == other or trial.lead(best, other) < CLEAR:
            raise InputError(
                f"The teacher does about as well at {min(other.input_size)} pixels as at {side}, "
                "and its speed depends on which is right. Pass the --input-size that it was "
                "trained with."
            )


def _is_much_better(trial: Trial, contract: Contract, other: Contract) -> bool:
    if contract == other:
        return False
    count = max(CHECK_IMAGES[0], min(trial.seen(contract), trial.seen(other)))
    gain = trial.right(contract, count).mean() - trial.right(other, count).mean()
    return bool(gain >= MATERIAL) and trial.lead(contract, other, count) > CLEAR


def _comparison(trial: Trial, better: Contract, worse: Contract) -> str:
    count, parts = min(trial.seen(better), trial.seen(worse)), better.differences(worse)
    return (
        f"The teacher is right on {trial.right(worse, count).mean():.0%} of {count} images with "
        f"{worse.flags(parts)}, but on {trial.right(better, count).mean():.0%} with "
        f"{better.flags(parts)}."
    )


def _general_cure(teacher: Network) -> str:
    cure = (
        "No common preprocessing does better. Check its --weights and --classes, and state its "
        f"--input-size, --mean and --std. {TRUST}"
    )
    return f"{cure}\n{factory_advice(teacher)}".strip()


def factory_advice(teacher: Network) -> str:
    """Return the code that would build the teacher, if its head was rebuilt from its tensors."""
    if not (heads := [plan.head for plan in teacher.plans if plan.head]):
        return ""
    return heads[0].advice(teacher.architecture)


def _flags(parts: list[str]) -> str:
    *others, last = map(flag, parts or [""])
    return f"{', '.join(others)} and {last}" if others else last


def _with_labels(split: Split, wanted: Collection[str] | None = None) -> Split:
    wanted = set(split.names) - {UNLABELLED} if wanted is None else wanted
    chosen = split.take([at for at, name in enumerate(split.names) if name in wanted])
    return chosen.evenly(MOST_IMAGES) if chosen else chosen


def _mixed(held_out: Split, train: Split) -> Split:
    """Return images of both in turn. A teacher fits its training images best as it saw them."""
    pairs = zip_longest(*(zip(each.files, each.names, strict=True) for each in (held_out, train)))
    rows = list(filter(None, chain(*pairs)))[:MOST_IMAGES]
    return Split([file for file, _ in rows], [name for _, name in rows])
