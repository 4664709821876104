"""The descent's decisions, in a workshop where accuracy is a known function of latency."""

import math
from itertools import product
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from compress.runtime.clock import Clock
from compress.search.budget import Budget, Standing, Status
from compress.search.referee import Score
from compress.search.stage import descend

BUDGET = Budget(max_drop=1, latency=None, size=None)


class Shop:
    """A student of `edge` ms just meets the budget; each halving costs `slope` points."""

    budget = BUDGET

    def __init__(self, edge, slope):
        self.edge, self.slope, self.students = edge, slope, []

    def student(self, ms, hope=0, pruned=False, origin="leader", losses=({},)):
        bound = 1 + self.slope * math.log2(self.edge / ms)
        verdict = Score(top1=0, error=5, drop=bound - 0.5, bound=bound, hope=hope)
        standing = Standing(verdict, ms, 1)
        return SimpleNamespace(
            origin=origin, standing=standing, modelled_ms=ms, began_pruned=pruned, losses=losses
        )

    def unpruned(self, racer):
        return self.student(2)

    def carry_on(self, student, keep, clock):
        self.students.append(self.student(keep * student.modelled_ms, origin=student.origin))
        return self.students[-1]

    @property
    def fastest_that_holds(self):
        standings = (student.standing for student in self.students)
        return min(each.ms for each in standings if BUDGET.outcome(each) is Status.MET)


def test_it_ends_close_to_the_fastest_student_that_holds():
    gaps = []
    for edge, slope, hope in product(
        np.linspace(0.3, 0.75, 46), np.linspace(1.5, 4, 26), (0, 0.5, 1)
    ):
        shop = Shop(edge, slope)
        descend(shop, [shop.student(1, hope)], Clock())
        gaps.append(shop.fastest_that_holds / edge)
    assert np.percentile(gaps, 99) < 1.25 and max(gaps) < 1.31


@given(st.floats(1.1, 1.6), st.floats(2, 6))
def test_a_start_that_was_cut_too_far_is_cut_again_more_mildly(edge, slope):
    shop = Shop(edge, slope)
    descend(shop, [shop.student(1, pruned=True)], Clock())
    assert shop.fastest_that_holds < 1.25 * edge


def test_no_cut_goes_past_a_smaller_racer_of_the_same_network_that_missed():
    shop = Shop(edge=0.95, slope=3)
    descend(shop, [shop.student(1), shop.student(0.75)], Clock())
    assert min(student.modelled_ms for student in shop.students) > 0.75


def test_after_a_miss_it_returns_to_an_untrained_leader_that_was_close():
    shop = Shop(edge=1.03, slope=3)
    leader, slower = shop.student(1, losses=()), shop.student(1.5, origin="slower")
    descend(shop, [leader, slower], Clock())
    assert {student.origin for student in shop.students} == {"leader"}
