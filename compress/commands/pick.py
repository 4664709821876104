"""`pick`: export and report any trial of a finished search, with no training."""

from functools import partial
from pathlib import Path
from typing import Any

from compress.commands.continued import restored
from compress.commands.inputs import RunInputs
from compress.commands.job import FollowUp
from compress.commands.objects import Objects
from compress.commands.result import RunResult
from compress.commands.run import execute
from compress.commands.shipping import ship
from compress.errors import InputError, some
from compress.report.schema import Report
from compress.runtime import progress
from compress.search.saved import SavedSearch

OPTIONS = "precision", "overwrite", "data", "teacher", "weights", "student"


def pick(run: str | Path, trial: int, out: str | Path, **options: Any) -> Report:
    """Write a run folder for one trial of the search in `run`. Trial 0 is the teacher.

    `options` may set `precision` and `overwrite`. They may also name the search's `data`,
    `teacher`, `weights` and `student` again, if those have moved or were Python objects.
    """
    folder, objects = Path(run).expanduser(), Objects()
    saved = SavedSearch.read(folder)
    if unknown := options.keys() - OPTIONS:
        raise InputError(f"pick takes no {some(sorted(unknown))}. It takes {', '.join(OPTIONS)}.")
    if trial not in range(count := len(saved.record.history.trials)):
        raise InputError(f"{run} has no trial {trial}. Its trials are 0 to {count - 1}.")
    device = "cpu" if saved.record.recipe["device"] == "cpu" else "auto"  # Its GPU may be gone.
    recipe = saved.recipe(**objects.named(options), out=out, device=device)
    if recipe.out.resolve() == folder.resolve():
        raise InputError(f"The result would replace the trials in {run}. Choose another --out.")
    follow_up = FollowUp(recipe.updated(out=folder).scratch, saved.record.seconds, None)
    return execute(recipe, objects, partial(_export, saved, trial), saved, follow_up)


def _export(saved: SavedSearch, number: int, inputs: RunInputs) -> RunResult:
    progress.step(f"Exporting trial {number}", inputs.clock)
    history = saved.record.history
    evaluator = restored(saved, inputs, [number] if number else [])
    history = history.after(evaluator.measure(history.trials[number]))
    return ship(inputs, evaluator, saved.record.teaching, history, number)
