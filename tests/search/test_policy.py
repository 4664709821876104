"""The policy against the simulator, whose laws are fitted to recorded runs and carry noise."""

import ast
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean, geometric_mean

import pytest
from simulator import RECORDED, Simulator, recorded

from compress.search import budget, forecast, policy
from compress.search.budget import Budget
from compress.search.history import Measurement, Proposal

CASES = sorted(file.stem for file in RECORDED.glob("*.json"))
OTHER_STAGES = 250  # the seconds of a command that lie outside its search
ONE_POINT = Budget(max_drop=1, latency=None, size=None, margin=1)


@cache
def runs(case, seconds=400, goal=ONE_POINT, count=8):
    simulators = [Simulator(recorded(case), goal, seconds, seed) for seed in range(count)]
    return [(simulator, *simulator.run()) for simulator in simulators]


def shipped_result(simulator, history, shipped):
    return simulator.budget.best_result(history, shipped) if shipped else history.teacher


def speedup(case, seconds):
    results = (shipped_result(*run) for run in runs(case, seconds))
    return geometric_mean(recorded(case).teacher.ms / each.ms for each in results)


def test_the_policy_needs_no_torch_and_few_settings():
    check = "import sys, compress.search.stage; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
    trees = [ast.parse(Path(each.__file__).read_text()) for each in (policy, forecast, budget)]
    names = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name))
    assert 0 < len({node.id for node in names if node.id.isupper()}) <= 15


@pytest.mark.parametrize("seconds", [0, 30, 400])
@pytest.mark.parametrize("case", CASES)
def test_the_time_is_kept_and_what_ships_has_met_the_rule(case, seconds):
    for simulator, history, shipped in runs(case, seconds):
        assert simulator.elapsed <= seconds + 0.05 * (seconds + OTHER_STAGES)
        if shipped:
            score = shipped_result(simulator, history, shipped).score
            assert shipped.measured and score.drop + score.noise <= 1


def test_the_true_drop_is_within_the_budget_nine_times_in_ten():
    every_run = [run for case in CASES for run in runs(case)]
    assert fmean(not trial or s.true_drops[trial.number] <= 1 for s, _, trial in every_run) >= 0.9


@pytest.mark.parametrize("case", CASES)
def test_no_trial_is_repeated(case):
    for _, history, _ in runs(case):
        made = [trial.proposal for trial in history.trials[1:]]
        shapes = {(p.start, p.parent, p.resolution, p.keep, bool(p.seconds)) for p in made}
        assert len(shapes) == len(made)


def test_more_time_gives_a_faster_model():
    assert 2 < speedup("flowers", 100) < speedup("flowers", 400) < speedup("flowers", 1400)


@pytest.mark.parametrize("limits", [{"latency": 0.5}, {"size": 0.4}, {"latency": 1, "size": 1}])
def test_a_limit_is_met_and_most_of_it_is_spent(limits):
    goal = Budget(**{"max_drop": None, "latency": None, "size": None, "margin": 1} | limits)
    excesses = [goal.excess(shipped_result(*run)) for run in runs("flowers", goal=goal)]
    assert max(excesses) <= 1 and fmean(excesses) > 0.5


def test_a_poor_probe_is_trained_if_nothing_else_passes():
    record = recorded("imagenette")
    start = record.starts[0]
    score = start.probe.estimate.score.worse_by(40)
    probe = replace(start.probe, estimate=replace(start.probe.estimate, score=score))
    start = replace(start, probe=probe, knows_classes=False)
    history = replace(record, starts=(start,), trials=record.trials[:1])
    proposal = policy.Policy(ONE_POINT, 400).propose(history, 400)
    assert isinstance(proposal, Proposal) and proposal.seconds


def test_a_teacher_that_fits_a_limit_only_by_estimate_is_measured_first():
    record = recorded("flowers")
    history = replace(record, trials=(replace(record.trials[0], measured=()),))
    goal = Budget(None, 0.75 * record.teacher.ms, None, 1)
    assert policy.Policy(goal, 400).propose(history, 400) == Measurement(0)


def test_nothing_is_measured_once_the_time_is_overrun():
    _, history, _ = runs("flowers")[0]
    history = replace(history, trials=tuple(replace(t, measured=()) for t in history.trials))
    assert isinstance(policy.Policy(ONE_POINT, 900).propose(history, 0), Measurement)
    assert policy.Policy(ONE_POINT, 900).propose(history, -36) is None


@pytest.mark.parametrize("kind", [Proposal, Measurement])
def test_the_search_goes_on_without_a_starting_point_that_fails(kind):
    simulator = Simulator(recorded("flowers"), ONE_POINT, 400, seed=0)
    evaluate = simulator.evaluate
    simulator.evaluate = lambda history, work: (
        None if isinstance(work, kind) and not history.failed else evaluate(history, work)
    )
    history, shipped = simulator.run()
    (failed,) = history.failed
    assert shipped.number and Measurement(shipped.number) != failed
    if kind is Proposal:
        assert all(trial.proposal.start != failed.start for trial in history.trials[1:])


def test_a_network_that_knows_the_classes_can_ship_with_no_training():
    record = recorded("imagenette")
    history = replace(record, trials=record.trials[:1])
    proposal = policy.Policy(replace(ONE_POINT, max_drop=3), 45).propose(history, 45)
    assert record.starts[proposal.start].backbone != "the teacher" and not proposal.seconds
