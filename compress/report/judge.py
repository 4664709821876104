"""Holding the result against the budget, and saying what it does not show."""

import numpy as np

from compress.data.splits import Split
from compress.recipe import Recipe
from compress.report.accuracy import Drop, compare
from compress.report.schema import Check, Stage

COLLAPSE = 15  # points of recall


def check_budget(recipe: Recipe, drop: Drop, final: Stage) -> list[Check]:
    lines = (
        ("max_drop", recipe.allowed_drop, drop.points, "More --time or val images would help."),
        (
            "latency",
            recipe.latency,
            final.latency.p50,
            "Let `auto` search, with more --time, or lower shrink.macs.",
        ),
        (
            "size",
            recipe.size,
            final.size_mb,
            "Let `auto` search, with more --time, or lower shrink.parameters.",
        ),
    )
    checks = []
    for name, limit, measured, cure in lines:
        if limit is not None:
            met = measured <= limit
            remarks = [_doubt(drop, limit) * (name == "max_drop"), cure * (not met)]
            if name == "max_drop" and recipe.min_agreement is not None:
                name, limit, measured = "min_agreement", recipe.min_agreement, 100 - measured
            line = {"name": name, "limit": limit, "measured": measured, "met": met}
            checks.append(Check.model_validate(line | {"remark": " ".join(remarks).strip()}))
    return checks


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


def _doubt(drop: Drop, limit: float) -> str:
    if not drop.low < limit < drop.high:
        return ""
    needed = drop.images_to_settle(limit)
    settle = (
        f"; about {round(needed, 2 - len(str(needed))):,} test images would settle it"
        if needed
        else ""
    )
    return f"Not established: the interval crosses the budget{settle}."
