"""How often the search's choice holds on images that it did not choose on.

    python benchmarks/resplits.py RUN_FOLDER ...

Each run's val and test images are pooled and split again. The search's rule chooses among the run's
trials on a val of the usual size, and the choice's top-1 drop is taken on the other images. Trials
run in float32, and are charged the measured cost of quantizing their backbone.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean
from tempfile import TemporaryDirectory

import numpy as np

from compress.commands.continued import restored
from compress.commands.inputs import prepare
from compress.commands.job import FollowUp, do_job
from compress.commands.objects import Objects
from compress.data.splits import Data, Split
from compress.export.classifier import Classifier
from compress.runtime.clock import Clock
from compress.search.budget import Budget
from compress.search.metric import SoftMetric
from compress.search.saved import SavedSearch
from compress.search.validation import Validation
from compress.targets.cpu import Cpu
from compress.tasks.classification import Classification

SPLITS = 200


def pooled_logits(saved: SavedSearch) -> tuple[np.ndarray, np.ndarray]:
    """Return every trial's logits on val and test, and the targets. A file keeps them."""
    record, file = saved.record, saved.folder.with_name(f"{saved.folder.name}-logits.npz")

    def work(data: Data, clock: Clock) -> None:
        inputs = prepare(recipe, data, clock, Cpu(), record.sizes)
        evaluator = restored(saved, inputs, range(1, len(record.history.trials)))
        val, images = evaluator.val, inputs.data.test
        answers = Classifier(evaluator.teacher_file.model).logits(images.files)
        test = Validation(images, val.task, answers, balanced=False)
        pairs = [(each.logits, test.logits(each.network)) for each in evaluator.students.values()]
        logits = [np.concatenate(pair) for pair in [(val.answers, answers), *pairs]]
        np.savez(file, logits=logits, targets=[*val.metric.targets, *test.metric.targets])

    if not file.exists():
        with TemporaryDirectory() as out:
            recipe = saved.recipe(out=out)
            cache = recipe.updated(out=saved.folder).scratch
            do_job(recipe, Objects(), work, 1, FollowUp(cache, record.seconds, None))
    with np.load(file) as stored:
        return stored["logits"], stored["targets"]


def resplit(folder: Path) -> dict[str, float]:
    """Return the share of splits in which the budget holds, and the mean speed-up and drop."""
    saved = SavedSearch.read(folder)
    history, recipe = saved.record.history, saved.recipe()
    budget = Budget(recipe.allowed_drop or 1, None, None, recipe.search.margin)
    logits, targets = pooled_logits(saved)
    task = Classification(tuple(map(str, range(logits.shape[2]))))
    right = np.array([task.right(each, targets) for each in logits])
    expected = [history.expected(trial) for trial in history.trials]
    costs = [expected[t.number].score.drop - t.estimate.score.drop for t in history.trials]
    random, drops, speedups = np.random.default_rng(0), [], []
    for _ in range(SPLITS):
        val, others = np.split(random.permutation(len(targets)), saved.record.sizes[:1])
        split = Split([Path()] * len(val), list(map(str, targets[val])))
        metric = SoftMetric(split, task, logits[0, val], balanced=False)
        trials = [history.trials[0]]
        for number, trial in enumerate(history.trials[1:], 1):
            score = metric.score(logits[number, val]).worse_by(costs[number])
            estimate = replace(expected[number], score=score)
            trials.append(replace(trial, estimate=estimate, measured=()))
        chosen = budget.best(rescored := replace(history, trials=tuple(trials)), trials)
        number = chosen.number if chosen else 0
        drops.append(100 * (right[0, others].mean() - right[number, others].mean()) + costs[number])
        result = budget.best_result(rescored, chosen) if chosen else history.teacher
        speedups.append(history.teacher.ms / result.ms)
    holds = fmean(drop <= budget.max_drop for drop in drops)
    return {"holds": holds, "speedup": geometric_mean(speedups), "drop": fmean(drops)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    for folder in parser.parse_args().runs:
        figures = {key: round(value, 2) for key, value in resplit(folder).items()}
        print(json.dumps({"run": folder.name, **figures}), flush=True)


if __name__ == "__main__":
    main()
