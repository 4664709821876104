from pathlib import Path

import numpy as np
import pytest

from compress.config.recipe import Recipe
from compress.data.splits import Split
from compress.report.schema import Stage
from compress.report.verdict import (
    announce_too_few_images,
    judge,
    metric_weights,
    unrecognised_classes,
)
from compress.targets.timing import Latency
from compress.tasks.metrics import accuracy, score_interval


def split_of(names):
    return Split([Path()] * len(names), list(names))


def verdict_on(images, lost=0, gained=0, wrong=0, **budget):
    """`wrong` images defeat both models, of two classes. The file has 2 MB."""
    recipe = Recipe(teacher="teacher", data="photos", **budget)
    test = split_of("ab" * (images // 2))
    kinds = np.repeat([0, 1, 2, 3], [lost, gained, wrong, images - lost - gained - wrong])
    before, after = np.isin(kinds, [0, 3]), np.isin(kinds, [1, 3])
    stages = (
        Stage.model_construct(
            **dict(accuracy(right, test.names)), latency=Latency.of([1e-3]), size_mb=2
        )
        for right in (before, after)
    )
    drop = score_interval(before, after, metric_weights(recipe, test))
    return judge(recipe, test, drop, *stages, classes=2)


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ({"images": 1000, "lost": 3, "gained": 2}, "proven"),
        ({"images": 500, "lost": 30, "gained": 26}, "likely"),
        ({"images": 500, "lost": 5}, "likely"),
        ({"images": 500, "lost": 6}, "missed"),
        ({"images": 2}, "no evidence"),
        ({"images": 60}, "no evidence"),
        ({"images": 20, "lost": 1, "gained": 1}, "no evidence"),
        ({"images": 20, "lost": 10}, "missed"),
        ({"images": 1000, "wrong": 490}, "no evidence"),
        ({"images": 60, "max_drop": 10}, "proven"),
        ({"images": 1000, "max_drop": 0}, "likely"),
        ({"images": 1000, "lost": 45, "max_drop": None, "min_agreement": 95}, "likely"),
        ({"images": 1000, "size": 1}, "missed"),
    ],
)
def test_the_outcome_follows_the_evidence(case, outcome):
    verdict = verdict_on(**{"max_drop": 1} | case)
    assert verdict.outcome == outcome and verdict.line.lower().startswith(outcome)
    assert all(check.met for check in verdict.checks) == (outcome in ("proven", "likely"))


def test_a_size_that_is_met_says_nothing_of_accuracy():
    verdict = verdict_on(1000, lost=400, size=3)
    assert verdict.outcome is None and verdict.checks[0].met
    assert verdict.line.startswith("Accuracy had no budget, so it was not judged.")


def test_too_few_images_are_announced_with_the_number_that_would_do(capsys):
    recipe = Recipe(teacher="teacher", data="photos", max_drop=1)
    announce_too_few_images(recipe, split_of("a" * 73))
    assert not capsys.readouterr().err
    announce_too_few_images(recipe, split_of("a" * 72))
    assert "at least 73" in capsys.readouterr().err
    balanced = recipe.model_copy(update={"metric": "balanced"})
    announce_too_few_images(balanced, split_of("a" * 500 + "bb"))
    assert "no evidence" in capsys.readouterr().err


def test_classes_that_the_teacher_never_gets_right_are_named():
    test = split_of(["cat"] * 20 + ["dog"] * 20 + ["fox"] * 20)
    (note,) = unrecognised_classes(test, np.arange(60) >= 39)
    assert "cat (0 of 20), dog (1 of 20)" in note and "fox" not in note
    assert not unrecognised_classes(test, np.arange(60) % 2 == 0)
