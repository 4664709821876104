from pathlib import Path

import numpy as np
from pytest import approx

from compress.data.splits import Split
from compress.report.verdict import collapsed_classes
from compress.tasks.metrics import balancing_weights, compare, score_interval


def test_the_interval_is_paired():
    before, after = np.ones((2, 1000), bool)
    after[:30], before[30:40] = False, False
    drop = compare(before, after)
    # 40 disagreements, a net 20: the variance of the count is 40 − 20²/1000, and one is added.
    assert (drop.points, drop.high - drop.points) == approx((2, 1.96 * 40.6**0.5 / 10), abs=1e-5)


def test_the_interval_covers_the_truth():
    random = np.random.default_rng(0)
    outcomes = random.choice(3, (1000, 300), p=[0.04, 0.02, 0.94])
    drops = [compare(row != 1, row != 0) for row in outcomes]
    assert 0.93 < np.mean([drop.low <= 2 <= drop.high for drop in drops]) < 0.98


def test_balanced_accuracy_is_mean_recall():
    targets, right = list("aaaab"), np.array([1, 1, 1, 0, 0], bool)
    assert balancing_weights(targets) @ right == approx((3 / 4 + 0) / 2)


def test_the_reported_interval_covers_the_truth_on_a_few_images():
    outcomes = np.random.default_rng(0).choice(3, (500, 12), p=[0.2, 0.01, 0.79])
    drops = [score_interval(row != 1, row != 0, np.full(12, 1 / 12)) for row in outcomes]
    assert np.mean([drop.low <= 19 <= drop.high for drop in drops]) > 0.94


def test_with_no_disagreement_the_reported_interval_is_wilsons():
    drop = score_interval(*np.ones((2, 60), bool), np.full(60, 1 / 60))
    assert (-drop.low, drop.high) == approx([100 * 1.96**2 / (60 + 1.96**2)] * 2)


def test_on_many_images_the_two_intervals_agree():
    before, after = np.ones((2, 10_000), bool)
    after[:300], before[300:400] = False, False
    drop = score_interval(before, after, np.full(10_000, 1e-4))
    assert dict(drop) == approx(dict(compare(before, after)), abs=0.02)


def test_a_collapsed_class_is_named_but_one_lost_image_is_not():
    test = Split([Path()] * 42, ["big"] * 40 + ["small"] * 2)
    student = np.arange(42) % 2 == 0
    assert collapsed_classes(test, np.ones(42, bool), student) == [
        "Recall of big collapsed from 100% to 50%."
    ]
