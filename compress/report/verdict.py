"""The verdict: what the test images show of the budget, and what they cannot show."""

import math
from typing import NamedTuple

import numpy as np

from compress.config.recipe import Recipe
from compress.data.splits import Split
from compress.errors import some
from compress.report.schema import Check, Outcome, Stage
from compress.runtime import progress
from compress.tasks.metrics import (
    Drop,
    Z,
    balancing_weights,
    compare,
    effective_count,
    wilson_interval,
)

# A test set is no evidence if even a flawless result on it leaves a loss possible that is this many
# points past the budget: five times the default budget, in all.
BLIND_POINTS = 4
COLLAPSE = 15  # points of recall
NEAR_ZERO = 0.05  # recall
UNITS = {"latency": "ms", "size": "MB"}


class Verdict(NamedTuple):
    outcome: Outcome | None  # None if accuracy had no budget, and no other limit was missed
    line: str
    checks: list[Check]


def metric_weights(recipe: Recipe, test: Split) -> np.ndarray:
    """Return each test image's weight in the accuracy that the budget counts."""
    return balancing_weights(test.names if recipe.is_balanced else [""] * len(test))


def announce_too_few_images(recipe: Recipe, test: Split) -> None:
    """Tell the user, before the long work, if the run cannot end with evidence for its budget."""
    if recipe.allowed_drop is not None and (reason := _too_few_images(recipe, test)):
        progress.announce(f"This run will end with no evidence, and exit with 3: {reason}")


def judge(
    recipe: Recipe, test: Split, drop: Drop, teacher: Stage, final: Stage, classes: int
) -> Verdict:
    """Hold the file that ships against each line of the budget."""
    limits = [
        _check_limit(name, limit, measured, option)
        for name, limit, measured, option in (
            ("latency", recipe.latency, final.latency.p50, "macs"),
            ("size", recipe.size, final.size_mb, "parameters"),
        )
        if limit is not None
    ]
    doubt = _too_few_images(recipe, test) or _teacher_at_chance(recipe, test, teacher, classes)
    outcome: Outcome | None = None
    checks = limits
    if (allowed := recipe.allowed_drop) is None:
        line = "Accuracy had no budget, so it was not judged" + (f"; {doubt}" if doubt else ".")
    else:
        outcome, reason = _judge_accuracy(recipe, allowed, drop, doubt)
        line = f"{outcome.capitalize()}: {reason}"
        met = outcome in ("proven", "likely")
        name, limit, measured = "max_drop", allowed, drop.points
        if recipe.min_agreement is not None:
            name, limit, measured = "min_agreement", recipe.min_agreement, 100 - drop.points
        values = {"name": name, "limit": limit, "measured": measured, "met": met, "remark": line}
        checks = [Check.model_validate(values), *limits]

    missed = [check.remark for check in limits if not check.met]
    kept = [check.remark for check in limits if check.met]
    if missed and outcome in ("proven", "likely"):  # The line must not seem to give two verdicts.
        line = f"Accuracy is {outcome} to be within its budget."
    return Verdict("missed" if missed else outcome, " ".join([*missed, line, *kept]), checks)


def _judge_accuracy(recipe: Recipe, allowed: float, drop: Drop, doubt: str) -> tuple[Outcome, str]:
    if recipe.min_agreement is None:
        measured, worst = f"the drop of {drop.points:z.2f}", f"{drop.high:z.2f}"
        budget = f"the budget of {allowed:g} point{'s' * (allowed != 1)}"
    else:
        measured = f"giving the teacher's answer on {100 - drop.points:.2f}% of images"
        worst, budget = f"{100 - drop.high:.2f}%", f"the budget of {recipe.min_agreement:g}%"
    allowed = round(allowed, 6)  # as the drop is
    if doubt and drop.low <= allowed:  # A few images can still show a large loss.
        return "no evidence", doubt
    if drop.points > allowed:
        return "missed", f"{measured} is outside {budget}. More --time or val images would help."
    if drop.high > allowed:
        return "likely", f"{measured} is within {budget}, but its 95% interval reaches {worst}."
    return "proven", f"{measured} is within {budget}, and so is its whole 95% interval."


def _check_limit(name: str, limit: float, measured: float, option: str) -> Check:
    met = measured <= limit
    figures = f"{name} is {measured:.4g} {UNITS[name]}, {'within' if met else 'over'} its limit of"
    remark = f"The {figures} {limit:g}."
    if not met:
        cure = f"Let `auto` search, with more --time, or lower shrink.{option}."
        remark = f"Missed: the {figures} {limit:g}. {cure}"
    values = {"name": name, "limit": limit, "measured": measured, "met": met, "remark": remark}
    return Check.model_validate(values)


def _too_few_images(recipe: Recipe, test: Split) -> str:
    """Return why there are too few test images to tell anything, or nothing if there are enough."""
    count = effective_count(metric_weights(recipe, test))
    _, unseen = wilson_interval(0, count)
    tolerable = ((recipe.allowed_drop or 0) + BLIND_POINTS) / 100
    if unseen <= tolerable:
        return ""
    needed = math.ceil(Z**2 * (1 / tolerable - 1))
    return (
        f"{len(test):,} test images could hide a loss of {100 * unseen:.0f} points. "
        f"Give at least {needed}{', spread evenly over the classes' * recipe.is_balanced}."
    )


def _teacher_at_chance(recipe: Recipe, test: Split, teacher: Stage, classes: int) -> str:
    """Return why the teacher is no yardstick, or nothing if it beats guessing beyond doubt."""
    score = teacher.balanced if recipe.is_balanced else teacher.top1
    least, _ = wilson_interval(score / 100, effective_count(metric_weights(recipe, test)))
    if least > 1 / classes:
        return ""
    return (
        f"the teacher's {score:.1f}% on {len(test):,} test images cannot be told from guessing "
        f"among {classes:,} classes. Check its weights, preprocessing and class order."
    )


def collapsed_classes(
    test: Split, teacher: np.ndarray, student: np.ndarray, usual: float = 0
) -> list[str]:
    """A note for each class that lost far more than the `usual` points, beyond chance."""
    names = np.array(test.names)
    notes = []
    for name in np.unique(names):
        before, after = teacher[names == name], student[names == name]
        if (drop := compare(before, after)).points >= usual + COLLAPSE and drop.low > usual:
            notes.append(
                f"Recall of {name} collapsed from {before.mean():.0%} to {after.mean():.0%}."
            )
    return notes


def unrecognised_classes(test: Split, teacher: np.ndarray) -> list[str]:
    """Return a note that names the classes which the teacher itself all but never gets right."""
    names, members, counts = np.unique(test.names, return_inverse=True, return_counts=True)
    hits = np.bincount(members, teacher).astype(int)
    # The largest classes come first, since one with a single image is often missed by bad luck.
    failing = [
        at for at in np.argsort(-counts, kind="stable") if hits[at] <= NEAR_ZERO * counts[at]
    ]
    listed = some((f"{names[at]} ({hits[at]} of {counts[at]})" for at in failing), 20)
    note = f"The teacher itself has almost no recall of {listed}, so no drop can show there."
    return [note] if failing else []
