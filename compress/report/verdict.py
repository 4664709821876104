"""Judging whether the test images show that the final model meets its budget."""

import math
from typing import NamedTuple

import numpy as np

from compress.config.recipe import Recipe
from compress.data.splits import Split
from compress.errors import some
from compress.report.schema import Check, Outcome, Stage
from compress.runtime import progress
from compress.tasks import metrics

# A test set is too small if a perfect result on it could hide a loss this far past the budget.
MAX_HIDDEN_POINTS = 4
COLLAPSE = 15  # points of recall
NEAR_ZERO = 0.05  # recall
UNITS = {"latency": "ms", "size": "MB"}


class Verdict(NamedTuple):
    """The outcome of a run, a line of text that explains it, and the check of each limit."""

    outcome: Outcome | None  # None if accuracy had no budget, and no other limit was missed
    line: str
    checks: list[Check]


def metric_weights(recipe: Recipe, test: Split) -> np.ndarray:
    """Return each test image's weight in the accuracy that the budget counts."""
    return metrics.balancing_weights(test.names if recipe.is_balanced else [""] * len(test))


def announce_too_few_images(recipe: Recipe, test: Split) -> None:
    """Tell the user, before the long work, if the run cannot end with evidence for its budget."""
    if recipe.allowed_drop is not None and (reason := _too_few_images(recipe, test)):
        progress.announce(f"This run will end with no evidence, and exit with 3: {reason}")


def judge(
    recipe: Recipe, test: Split, drop: metrics.Drop, teacher: Stage, final: Stage, classes: int
) -> Verdict:
    """Check the final model against each limit of the budget, and return the verdict."""
    limits = []
    if recipe.latency is not None:
        limits.append(_check_limit("latency", recipe.latency, final.latency.p50, "macs"))
    if recipe.size is not None:
        limits.append(_check_limit("size", recipe.size, final.size_mb, "parameters"))
    caveat = _too_few_images(recipe, test) or _teacher_at_chance(recipe, test, teacher, classes)
    outcome: Outcome | None = None
    checks = limits
    if (allowed := recipe.allowed_drop) is None:
        line = "Accuracy had no budget, so it was not judged" + (f"; {caveat}" if caveat else ".")
    else:
        outcome, reason = _judge_accuracy(recipe, allowed, drop, caveat)
        line = f"{outcome.capitalize()}: {reason}"
        met = outcome in ("proven", "likely")
        name, limit, measured = "max_drop", allowed, drop.points
        if recipe.min_agreement is not None:
            name, limit, measured = "min_agreement", recipe.min_agreement, 100 - drop.points
        values = {"name": name, "limit": limit, "measured": measured, "met": met, "remark": line}
        checks = [Check.model_validate(values), *limits]

    missed = [check.remark for check in limits if not check.met]
    within = [check.remark for check in limits if check.met]
    if missed and outcome in ("proven", "likely"):  # The line must not seem to give two verdicts.
        line = f"Accuracy is {outcome} to be within its budget."
    return Verdict("missed" if missed else outcome, " ".join([*missed, line, *within]), checks)


def _judge_accuracy(
    recipe: Recipe, allowed: float, drop: metrics.Drop, caveat: str
) -> tuple[Outcome, str]:
    """Return the outcome for accuracy, and its reason.

    `caveat` says why the test images may be no evidence, and is empty if they are sound.
    """
    if recipe.min_agreement is None:
        measured, worst = f"the drop of {drop.points:z.2f}", f"{drop.high:z.2f}"
        budget = f"the budget of {allowed:g} point{'s' * (allowed != 1)}"
    else:
        measured = f"giving the teacher's answer on {100 - drop.points:.2f}% of images"
        worst, budget = f"{100 - drop.high:.2f}%", f"the budget of {recipe.min_agreement:g}%"
    allowed = round(allowed, 6)  # The drop is rounded in the same way.
    if caveat and drop.low <= allowed:  # A few images can still show a large loss.
        return "no evidence", caveat
    if drop.points > allowed:
        return "missed", f"{measured} is outside {budget}. More --time or val images would help."
    if drop.high > allowed:
        return "likely", f"{measured} is within {budget}, but its 95% interval reaches {worst}."
    return "proven", f"{measured} is within {budget}, and so is its whole 95% interval."


def _check_limit(name: str, limit: float, measured: float, option: str) -> Check:
    """Check a latency or a size. `option` is the shrink option to suggest if it is too high."""
    met = measured <= limit
    figures = f"{name} is {measured:.4g} {UNITS[name]}, {'within' if met else 'over'} its limit of"
    remark = f"The {figures} {limit:g}."
    if not met:
        advice = f"Let `auto` search, with more --time, or lower shrink.{option}."
        remark = f"Missed: the {figures} {limit:g}. {advice}"
    values = {"name": name, "limit": limit, "measured": measured, "met": met, "remark": remark}
    return Check.model_validate(values)


def _too_few_images(recipe: Recipe, test: Split) -> str:
    """Return why the test set is too small to be evidence, or an empty string if it is not."""
    count = metrics.effective_count(metric_weights(recipe, test))
    _, hidden = metrics.wilson_interval(0, count)
    tolerable = ((recipe.allowed_drop or 0) + MAX_HIDDEN_POINTS) / 100
    if hidden <= tolerable:
        return ""
    needed = math.ceil(metrics.Z**2 * (1 / tolerable - 1))
    return (
        f"{len(test):,} test images could hide a loss of {100 * hidden:.0f} points. "
        f"Give at least {needed}{', spread evenly over the classes' * recipe.is_balanced}."
    )


def _teacher_at_chance(recipe: Recipe, test: Split, teacher: Stage, classes: int) -> str:
    """Return why the teacher is no useful baseline, or an empty string if it beats guessing."""
    score = teacher.balanced if recipe.is_balanced else teacher.top1
    least, _ = metrics.wilson_interval(
        score / 100, metrics.effective_count(metric_weights(recipe, test))
    )
    if least > 1 / classes:
        return ""
    return (
        f"the teacher's {score:.1f}% on {len(test):,} test images cannot be told from guessing "
        f"among {classes:,} classes. Check its weights, preprocessing and class order."
    )


def collapsed_classes(
    test: Split, teacher: np.ndarray, student: np.ndarray, usual: float = 0
) -> list[str]:
    """Return a note for each class whose recall fell significantly, and far more than `usual`.

    `teacher` and `student` say whether each model is right on each image. `usual` is in points.
    """
    names = np.array(test.names)
    notes = []
    for name in np.unique(names):
        before, after = teacher[names == name], student[names == name]
        drop = metrics.compare(before, after)
        if drop.points >= usual + COLLAPSE and drop.low > usual:
            change = f"from {before.mean():.0%} to {after.mean():.0%}"
            notes.append(f"Recall of {name} collapsed {change}.")
    return notes


def unrecognised_classes(test: Split, teacher: np.ndarray) -> list[str]:
    """Return a note that names the classes which the teacher almost never gets right, if any.

    The largest classes come first, since a class with a single image is often missed by chance.
    """
    names, members, counts = np.unique(test.names, return_inverse=True, return_counts=True)
    hits = np.bincount(members, teacher).astype(int)
    by_size = np.argsort(-counts, kind="stable")
    failing = [at for at in by_size if hits[at] <= NEAR_ZERO * counts[at]]
    listed = some((f"{names[at]} ({hits[at]} of {counts[at]})" for at in failing), 20)
    note = f"The teacher itself has almost no recall of {listed}, so no drop can show there."
    return [note] if failing else []
