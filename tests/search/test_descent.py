"""The descent's decisions, with an evaluator whose accuracy is a known function of latency."""

import math
from itertools import product
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from compress.runtime.clock import Clock
from compress.search.budget import Budget, Status, TrialResult
from compress.search.metric import Score
from compress.search.stage import descend

BUDGET = Budget(max_drop=1, latency=None, size=None)


class FakeEvaluator:
    """A student of `edge` ms just meets the budget; each halving costs `slope` points."""

    budget = BUDGET

    def __init__(self, edge, slope):
        self.edge, self.slope, self.students = edge, slope, []

    def student(self, ms, expected_gain=0, pruned=False, backbone="leader", losses=({},)):
        bound = 1 + self.slope * math.log2(self.edge / ms)
        score = Score(top1=0, error=5, drop=bound - 0.5, bound=bound, expected_gain=expected_gain)
        result = TrialResult(score, ms, 1)
        return SimpleNamespace(
            backbone=backbone, result=result, modelled_ms=ms, began_pruned=pruned, losses=losses
        )

    def unpruned(self, trial):
        return self.student(2)

    def next_trial(self, student, keep, clock):
        self.students.append(self.student(keep * student.modelled_ms, backbone=student.backbone))
        return self.students[-1]

    @property
    def fastest_within_budget(self):
        results = (student.result for student in self.students)
        return min(each.ms for each in results if BUDGET.outcome(each) is Status.MET)


def test_it_ends_close_to_the_fastest_student_within_budget():
    gaps = []
    for edge, slope, expected_gain in product(
        np.linspace(0.3, 0.75, 46), np.linspace(1.5, 4, 26), (0, 0.5, 1)
    ):
        evaluator = FakeEvaluator(edge, slope)
        descend(evaluator, [evaluator.student(1, expected_gain)], Clock())
        gaps.append(evaluator.fastest_within_budget / edge)
    assert np.percentile(gaps, 99) < 1.25 and max(gaps) < 1.31


@given(st.floats(1.1, 1.6), st.floats(2, 6))
def test_a_start_that_was_pruned_too_far_is_pruned_again_more_mildly(edge, slope):
    evaluator = FakeEvaluator(edge, slope)
    descend(evaluator, [evaluator.student(1, pruned=True)], Clock())
    assert evaluator.fastest_within_budget < 1.25 * edge


def test_pruning_stops_short_of_a_smaller_trial_of_the_same_backbone_that_missed():
    evaluator = FakeEvaluator(edge=0.95, slope=3)
    descend(evaluator, [evaluator.student(1), evaluator.student(0.75)], Clock())
    assert min(student.modelled_ms for student in evaluator.students) > 0.75


def test_after_a_miss_it_returns_to_an_untrained_leader_that_was_close():
    evaluator = FakeEvaluator(edge=1.03, slope=3)
    leader, slower = evaluator.student(1, losses=()), evaluator.student(1.5, backbone="slower")
    descend(evaluator, [leader, slower], Clock())
    assert {student.backbone for student in evaluator.students} == {"leader"}
