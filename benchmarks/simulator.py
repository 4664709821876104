"""A simulator of the search's evaluator, fitted to the recorded trials of real runs.

    python benchmarks/simulator.py [--runs N]      # how the policy does on each recorded case
    python benchmarks/simulator.py --record NAME RUN_FOLDER

Its law has another form than the policy's forecast, and each run draws other coefficients for it,
so the policy cannot simply be right. Scores, latencies and costs all carry noise.
"""

import argparse
import json
import math
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
from pydantic import TypeAdapter

from compress.config.stages import Search
from compress.search.budget import Budget
from compress.search.history import Costs, History, Measurement, Proposal, Result, Score, Trial
from compress.search.policy import Policy
from compress.search.stage import search

RECORDED = Path(__file__).with_name("recorded")
# The logarithm of the error is linear in four features. The fit is drawn towards these values.
USUAL, RIDGE = np.array([0.6, 0.35, 1.2, 0.5]), 0.3
VARIATION = 0.25  # of each coefficient, between runs and again between starting points
TRAINING_NOISE, COST_NOISE, LATENCY_NOISE = 0.03, 0.15, 0.1  # relative
SHARED = 0.7  # the correlation between the sampling errors of two students on one val set


def recorded(name: str) -> History:
    return TypeAdapter(History).validate_json((RECORDED / f"{name}.json").read_bytes())


def features(history: History, trial: Trial) -> np.ndarray:
    """Return lost resolution, lost width, unrepaired damage, and what training has gained."""
    start, lineage = history.starts[trial.proposal.start], history.lineage(trial)
    since = np.cumsum([each.steps for each in lineage][::-1])[::-1]
    pruning = -np.log([each.kept for each in lineage])
    lost = math.log(start.probe.proposal.resolution / trial.proposal.resolution)
    sizes = np.log([each.proposal.resolution for each in (start.probe, *lineage)])
    resizing = np.abs(np.diff(sizes)) / 3
    resizing[0] *= start.knows_classes
    learnt = 0 if start.knows_classes else math.tanh(math.log1p(since[0] / 8) / 4)
    gap = max(0.5, math.log(start.probe.estimate.score.error / history.teacher.score.error) + 0.7)
    damage = (pruning + resizing) @ (1 + since / 25) ** -0.6
    return np.array([lost, pruning.sum() ** 1.5, damage, -learnt * gap])


def log_gain(history: History, trial: Trial) -> float:
    probe = history.starts[trial.proposal.start].probe
    return math.log(trial.estimate.score.error / probe.estimate.score.error)


class Simulator:
    """Stands in for the evaluator and for its clock. It knows each trial's true drop."""

    def __init__(self, record: History, budget: Budget, seconds: float, seed: int) -> None:
        self.record, self.budget, self.seconds = record, budget, seconds
        self.random, self.elapsed = np.random.default_rng(seed), 0.0
        trials = record.trials[1:]
        rows = np.array([features(record, trial) for trial in trials])
        unexplained = np.array([log_gain(record, trial) for trial in trials]) - rows @ USUAL
        fitted = USUAL + np.linalg.solve(rows.T @ rows + RIDGE * np.eye(4), rows.T @ unexplained)
        shared = np.maximum(fitted, USUAL / 5) * self.noise(VARIATION, 4)
        self.laws = [shared * self.noise(VARIATION / 2, 4) for _ in record.starts]
        self.speeds = {start.backbone: self.noise(2 * LATENCY_NOISE) for start in record.starts}
        scores = [trial.estimate.score for trial in trials]
        self.noise_per_root = fmean(each.noise / each.error**0.5 for each in scores)
        self.luck_of_val = self.random.normal()
        self.true_drops = {0: 0.0}

    def noise(self, deviation: float, count: int | None = None) -> np.ndarray:
        return self.random.lognormal(0, deviation, count)

    def run(self) -> tuple[History, Trial | None]:
        """Search, and return the history and the trial that ships."""
        teacher = replace(self.record.trials[0], measured=(), spent=Costs())
        history = replace(self.record, trials=(teacher,))
        history = search(Policy(self.budget, self.seconds), self.evaluate, history, self)
        shipped = self.budget.best(history, [t for t in history.trials if t.measured])
        self.elapsed += shipped.costs.test if shipped else 0
        return history, shipped

    def evaluate(self, history: History, proposal: Proposal | Measurement) -> Trial:
        if isinstance(proposal, Measurement):
            return self.measure(history, history.trials[proposal.trial])
        start = history.starts[proposal.start]
        parent = history.trials[proposal.parent] if proposal.parent else start.probe
        kept = min(proposal.keep, proposal.keep_size**0.7)
        ms = parent.estimate.ms * start.ms[proposal.resolution] * kept
        ms /= start.ms[parent.proposal.resolution]
        scale = (ms / start.probe.estimate.ms) ** 0.8
        predicted = start.probe.costs
        costs = Costs(
            *np.multiply(predicted[:3], scale),
            predicted.measure * scale**0.3,
            predicted.test * scale,
        )
        corrected = self.record.costs(replace(start.probe, costs=costs))
        real = Costs(*corrected * self.noise(COST_NOISE, len(costs)))
        pruning = (
            real.prune / kept**0.8 * (kept < 1 or not (proposal.parent or start.knows_classes))
        )
        affordable = (proposal.seconds - pruning - 2 * real.score) // real.step
        steps = max(3, affordable) if proposal.seconds else 0
        self.elapsed += pruning + steps * real.step + real.score * (2 if steps else 1)

        mb = parent.estimate.mb * min(proposal.keep, proposal.keep_size)
        spent = Costs(pruning, real.step * bool(steps), real.score * (not steps))
        number = len(history.trials)
        trial = Trial(number, proposal, parent.estimate, costs, spent, kept, int(steps))
        gain = self.laws[proposal.start] @ features(history.after(trial), trial)
        error = min(100, start.probe.estimate.score.error * math.exp(gain))
        error *= self.noise(TRAINING_NOISE)
        self.true_drops[number] = error - history.teacher.score.error
        noise = self.noise_per_root * error**0.5
        luck = noise * (SHARED**0.5 * self.luck_of_val + (1 - SHARED) ** 0.5 * self.random.normal())
        error = max(0, error + luck)
        score = Score(100 - error, error, error - history.teacher.score.error, noise)
        return replace(trial, estimate=Result(score, ms, mb))

    def measure(self, history: History, trial: Trial) -> Trial:
        # How long one backbone takes to quantize says little about another.
        own_backbone = (self.record.trials[0], *self.record.measured_relatives(trial))
        seconds = replace(self.record, trials=own_backbone).costs(trial).measure
        seconds *= self.noise(COST_NOISE)
        self.elapsed += seconds
        own, cost = trial.estimate, self.random.exponential(0.1)
        ms = own.ms * self.speeds.get(history.backbone(trial), 1) * self.noise(LATENCY_NOISE / 3)
        results = (
            Result(own.score.worse_by(cost), ms, own.mb, "int8"),
            Result(own.score, 2 * ms, 3.5 * own.mb, "float32"),
        )
        measured = tuple(sorted(results, key=self.budget.tradeoff))
        return replace(trial, measured=measured, spent=trial.spent._replace(measure=seconds))


def summary(name: str, seconds: float, runs: int) -> dict[str, object]:
    """Simulate searches for the fastest model within 1 point, and summarise them."""
    record = recorded(name)
    budget = Budget(max_drop=1, latency=None, size=None, margin=Search().margin)
    speedups, holds, times, trials = [], [], [], []
    for seed in range(runs):
        history, shipped = (simulator := Simulator(record, budget, seconds, seed)).run()
        result = budget.best_result(history, shipped) if shipped else record.teacher
        speedups.append(record.teacher.ms / result.ms)
        holds.append(not shipped or simulator.true_drops[shipped.number] <= 1)
        times.append(simulator.elapsed / seconds)
        trials.append(len(history.trials) - 1)
    figures = {
        "speedup": geometric_mean(speedups),
        "lowest tenth": np.percentile(speedups, 10),
        "budget holds": fmean(holds),
        "most time": max(times),
        "trials": fmean(trials),
    }
    return {"case": name, "seconds": seconds} | {k: round(float(v), 2) for k, v in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seconds", type=float, nargs="+", default=[80, 400, 1400])
    parser.add_argument("--record", nargs=2, metavar=("NAME", "RUN_FOLDER"))
    args = parser.parse_args()
    if args.record:
        name, folder = args.record
        text = Path(folder, "trials.json").read_bytes()
        rounded = json.loads(text, parse_float=lambda value: float(f"{float(value):.4g}"))
        history = rounded["history"]
        RECORDED.mkdir(exist_ok=True)
        (RECORDED / f"{name}.json").write_text(json.dumps(history, separators=(",", ":")) + "\n")
        return
    for file in sorted(RECORDED.glob("*.json")):
        for seconds in args.seconds:
            print(json.dumps(summary(file.stem, seconds, args.runs)), flush=True)


if __name__ == "__main__":
    main()
