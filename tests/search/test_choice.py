from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compress.data.splits import Split
from compress.search.budget import Budget
from compress.search.history import Costs, Result, Score, Trial
from compress.search.metric import SoftMetric
from compress.tasks.classification import Classification


def answers(random, targets, skill, shared):
    return shared + 0.5 * random.normal(size=shared.shape) + skill * np.eye(4)[targets]


def trial(seed, skill=2.6):
    """A teacher and a weaker student that find the same images hard."""
    random = np.random.default_rng(seed)
    targets, shared = random.integers(4, size=500), random.normal(size=(500, 4))
    teacher, student = (answers(random, targets, each, shared) for each in (2.9, skill))
    val = Split([Path()] * 500, ["abcd"[target] for target in targets])
    hard = 100 * np.mean((teacher.argmax(1) == targets) * 1.0 - (student.argmax(1) == targets))
    return (
        SoftMetric(val, Classification(tuple("abcd")), teacher, balanced=False),
        student,
        hard,
    )


def test_the_soft_drop_tracks_the_top1_drop_with_less_noise():
    trials = [trial(seed) for seed in range(60)]
    soft = np.array([metric.score(student).drop for metric, student, _ in trials])
    hard = np.array([drop for *_, drop in trials])
    assert soft.mean() == pytest.approx(hard.mean(), rel=0.2)
    assert soft.std() < 0.85 * hard.std()


@given(st.floats(0.01, 100))
def test_confidence_alone_earns_nothing(scale):
    metric, student, _ = trial(0)
    assert astuple(metric.score(scale * student)) == pytest.approx(astuple(metric.score(student)))


def test_rounding_is_charged_its_average_cost_and_not_its_luck():
    measured, predicted = [], []
    for seed in range(60):
        metric, exact, _ = trial(seed)
        rounded = exact + 0.3 * np.random.default_rng(1000 + seed).normal(size=exact.shape)
        before = metric.score(exact)
        measured.append(before.top1 - metric.score(rounded).top1)
        predicted.append(metric.score_quantized(rounded, exact).drop - before.drop)
    # The charge is exact if close calls are as common as less close ones, and else too high.
    assert np.mean(measured) < np.mean(predicted) < 1.5 * np.mean(measured)
    assert np.std(predicted) < np.std(measured) / 2
    assert metric.score_quantized(exact, exact) == metric.score(exact)


def result(drop, ms, mb=1.0):
    return Result(Score(top1=0, error=8 + drop, drop=drop, noise=0.5), ms, mb)


def best(budget, *results):
    return min(results, key=lambda each: budget.rank(each, budget.margin))


def test_within_a_drop_the_fastest_that_clears_the_margin_wins():
    budget = Budget(max_drop=1, latency=None, size=None, margin=1)
    slow, fast, doubtful, bad = result(-1, 4), result(0.4, 2), result(0.9, 1), result(3, 0.5)
    assert best(budget, slow, fast, doubtful, bad) is fast
    assert [budget.rank(each, 1)[0] for each in (fast, doubtful, bad)] == [False, True, True]


def test_a_model_that_only_just_passes_must_be_clearly_faster():
    budget, safe = Budget(max_drop=1, latency=None, size=None, margin=1), result(0, 2)
    assert best(budget, safe, result(0.5, 1.6)) is safe
    assert best(budget, safe, result(0.5, 1.3)) is not safe
    assert best(budget, safe, result(-3, 2.1)) is safe


def test_an_inaccurate_precision_is_charged_its_own_loss_on_the_images_that_it_saw():
    metric, exact, _ = trial(0)
    broken = np.roll(exact[:200], 1, axis=1) * 0.01
    before = metric.score(exact)
    assert metric.score_quantized(broken, exact, accurate=False).drop > before.drop + 50


def test_within_a_cost_the_most_accurate_wins_or_else_the_closest():
    budget = Budget(max_drop=None, latency=2, size=1, margin=1)
    slow, large, good, fast = result(0, 2.2), result(0, 1, 3), result(2, 1.9), result(5, 0.1)
    assert best(budget, slow, large, good, fast) is good
    assert best(budget, large, slow) is slow


def test_only_near_misses_raise_the_margin():
    def margin(*drops):
        trials = tuple(Trial(1, None, result(drop, 1), Costs()) for drop in drops)
        return Budget(max_drop=1, latency=None, size=None, margin=1.3).margin_after(trials)

    assert margin() == margin(-1, 0.2, 5, 30) == 1.3
    assert 1.3 < margin(0.9) < margin(0.9, 0.5) < margin(*[0.9] * 20) < 2
