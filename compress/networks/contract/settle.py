"""Settling the teacher's contract before the long work: from what is stated, then by trial."""

from collections.abc import Collection
from itertools import chain, zip_longest

import numpy as np

from compress.data.source import names_of
from compress.data.splits import UNLABELLED, Data, Split
from compress.errors import InputError
from compress.networks.classes import NearChance, check_answers, mostly_wrong_classes
from compress.networks.contract.alternatives import (
    contrasts,
)
from compress.networks.contract.descent import WORK_A_CHOICE, best_colours_and_size, best_contract
from compress.networks.contract.parts import RESOLUTIONS, Contract, flag
from compress.networks.contract.signs import NormStatistics, best_by_signs
from compress.networks.contract.trial import CLEAR, ContractTrial
from compress.networks.network import Network
from compress.runtime import progress, step_cache

MOST_IMAGES = 1024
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
                    f"Pass it, as in --head-activation relu.{_factory_advice(teacher)}"
                )
            return best_by_signs(teacher, data.train.sample(MOST_IMAGES), free).model_dump_json()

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
    """Find the best contract on labelled images, and raise InputError if it cannot be trusted."""
    trial, start, free = ContractTrial(teacher, images), Contract.of(teacher), open_parts(teacher)
    statistics = NormStatistics(teacher, trial)
    flagged = [part for part in start.parts if teacher.stated.get(part) == "flags"]
    # While a trial runs anyway, it also tests the flags, though it may not change them.
    best = unconstrained = best_contract(statistics, start, [*free, *flagged]) if free else start
    if set(unconstrained.differences(start)) & set(flagged):
        best = best_contract(statistics, start, free)

    count = int(np.clip(IMAGES_A_CLASS * len(images.classes), *CHECK_IMAGES))
    try:
        _check_classes(teacher, trial, best, count, data)
    except NearChance as error:
        # Several parts may be wrong at once, so that no single change shows a gain.
        unconstrained = best_contract(statistics, best_colours_and_size(trial, start), start.parts)
        if not _is_much_better(trial, unconstrained, best):
            raise InputError(
                f"{error} No common preprocessing does better. Check its --weights and --classes, "
                f"and state its --input-size, --mean and --std. {TRUST}{_factory_advice(teacher)}"
            ) from None
        if set(unconstrained.differences(start)) <= set(free):
            best = unconstrained
        _check_classes(teacher, trial, unconstrained, count, data)
    if _is_much_better(trial, unconstrained, best):
        flags = unconstrained.flags(unconstrained.differences(best))
        raise InputError(
            f"{_comparison(trial, unconstrained, best)} If that is how it was trained, pass "
            f"{flags}, or leave those flags out. {TRUST}"
        )
    if best != start and not (statistics.norms and statistics.colours_fit(best)):
        _require_common_normalisation(trial, best, free)
    _require_clear_size(trial, best, free)
    return best


def _check_classes(
    teacher: Network, trial: ContractTrial, contract: Contract, count: int, data: Data
) -> None:
    """Raise InputError if the answers fit another class order, or are near chance."""
    count = min(max(count, trial.seen(contract)), len(trial.images))
    targets, guesses = trial.targets[:count], teacher.task.answers(trial.logits(contract, count))
    check_answers(teacher.labels, targets, guesses)
    # Two swapped classes among many show only on more images of those two.
    doubtful = {teacher.labels[at] for at in mostly_wrong_classes(targets, guesses)}
    seen = set(trial.images.files[:count])
    pool = _mixed(*(_with_labels(each, doubtful) for each in (data.val, data.train)))
    more = pool.take([at for at, file in enumerate(pool.files) if file not in seen])
    if more := more.evenly(min(SECOND_LOOK * len(doubtful), count)):
        again = ContractTrial(teacher, more)
        guesses = np.concatenate([guesses, teacher.task.answers(again.logits(contract, len(more)))])
        check_answers(teacher.labels, np.concatenate([targets, again.targets]), guesses, False)


def _require_common_normalisation(
    trial: ContractTrial, best: Contract, free: Collection[str]
) -> None:
    """Raise InputError if more contrast or brightness helps, since the true values are unknown."""
    nearby = trial.variants(best, contrasts(best, trial), free)
    if _is_much_better(trial, other := trial.leader(best, nearby, WORK_A_CHOICE), best):
        raise InputError(
            f"No common normalisation suits the teacher. {_comparison(trial, other, best)} "
            f"Pass the --mean and --std that it was trained with. {TRUST}"
        )


def _require_clear_size(trial: ContractTrial, best: Contract, free: Collection[str]) -> None:
    """Raise InputError if a much smaller size does as well: too large a one inflates speed-ups."""
    side = min(best.input_size)
    smaller = [each for each in sorted(RESOLUTIONS) if 24 <= each <= side / SIZE_DOUBT][-1:]
    changes = ({"input_size": [each]} for each in smaller if not trial.is_usual(best.input_size))
    for other in trial.variants(best, changes, free):
        trial.leader(other, [best], 3 * WORK_A_CHOICE)  # It scores as many images as are needed.
        if trial.lead(best, other) < CLEAR:
            raise InputError(
                f"The teacher does about as well at {min(other.input_size)} pixels as at {side}, "
                "and its speed depends on which is right. Pass the --input-size that it was "
                "trained with."
            )


def _is_much_better(trial: ContractTrial, contract: Contract, other: Contract) -> bool:
    """Return whether `contract` beats `other` both clearly and by enough to stop a run for."""
    if contract == other:
        return False
    count = max(CHECK_IMAGES[0], min(trial.seen(contract), trial.seen(other)))
    gain = trial.right(contract, count).mean() - trial.right(other, count).mean()
    return bool(gain >= MATERIAL) and trial.lead(contract, other, count) > CLEAR


def _comparison(trial: ContractTrial, better: Contract, worse: Contract) -> str:
    """Return a sentence with both contracts' accuracy, and the flags in which they differ."""
    count, parts = min(trial.seen(better), trial.seen(worse)), better.differences(worse)
    return (
        f"The teacher is right on {trial.right(worse, count).mean():.0%} of {count} images with "
        f"{worse.flags(parts)}, but on {trial.right(better, count).mean():.0%} with "
        f"{better.flags(parts)}."
    )


def _factory_advice(teacher: Network) -> str:
    """Return code that builds the teacher if its head was rebuilt from tensors, or else nothing."""
    heads = [plan.head for plan in teacher.plans if plan.head]
    return f"\n{heads[0].advice(teacher.architecture)}" if heads else ""


def _flags(parts: list[str]) -> str:
    """Return the flags of these parts as a list in words, such as `--mean and --std`."""
    *others, last = map(flag, parts or [""])
    return f"{', '.join(others)} and {last}" if others else last


def _with_labels(split: Split, wanted: Collection[str] | None = None) -> Split:
    """Return images of the `wanted` classes, or of every class, with the classes taking turns."""
    wanted = set(split.names) - {UNLABELLED} if wanted is None else wanted
    chosen = split.take([at for at, name in enumerate(split.names) if name in wanted])
    return chosen.evenly(MOST_IMAGES) if chosen else chosen


def _mixed(held_out: Split, train: Split) -> Split:
    """Interleave held-out and training images.

    Training images help, since a teacher fits them best under the contract that it trained with.
    """
    pairs = zip_longest(*(zip(each.files, each.names, strict=True) for each in (held_out, train)))
    rows = list(filter(None, chain(*pairs)))[:MOST_IMAGES]
    return Split([file for file, _ in rows], [name for _, name in rows])
