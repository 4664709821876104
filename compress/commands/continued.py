"""Going on from the trials that a finished search has saved."""

from collections.abc import Sequence

from compress.commands.inputs import RunInputs
from compress.commands.job import FollowUp
from compress.commands.result import RunResult
from compress.commands.searched import finish_search, make_evaluator, search_clock
from compress.config.loader import replayable
from compress.config.recipe import Recipe
from compress.errors import InputError, some
from compress.runtime import progress
from compress.runtime.clock import DEFAULT_SECONDS
from compress.search.backbones import load_backbone
from compress.search.evaluator import Evaluator
from compress.search.saved import SavedSearch

MAY_CHANGE = {"max_drop", "data"}  # Images are compared by content.
FEWEST_SECONDS = 60
SAME_TEACHER = 0.05  # points of soft error


def continuation(saved: SavedSearch, given: Recipe) -> tuple[Recipe, FollowUp]:
    """Return the recipe and the time with which to go on. `given.time` includes the time spent.

    Raise InputError if `given` differs from the search's options, or adds too little time.
    """
    before, now, spent = saved.record.recipe, replayable(given), saved.record.seconds
    if changed := [key for key in {*before, *now} - MAY_CHANGE if before.get(key) != now.get(key)]:
        raise InputError(
            f"--continue needs the options of the search in {given.out}, but these differ: "
            f"{some(sorted(changed))}. Give the same, or start again with --overwrite in place "
            "of --continue."
        )
    if (seconds := (given.time or DEFAULT_SECONDS) - spent) < FEWEST_SECONDS:
        raise InputError(
            f"The search in {given.out} has used {spent / 60:.1f} minutes, and --time counts "
            "those. Give a --time that is at least a minute longer."
        )
    max_drop = now.get("max_drop", before.get("max_drop"))
    recipe = given.updated(time=saved.record.time, max_drop=max_drop, overwrite=True)
    return recipe, FollowUp(recipe.scratch, spent, seconds)


def search_on(saved: SavedSearch, inputs: RunInputs) -> RunResult:
    """Run more trials after the saved ones, and quantize the best of them all."""
    progress.step("Continuing the search", inputs.clock)
    record = saved.record
    evaluator = restored(saved, inputs, range(1, len(record.history.trials)), every_start=True)
    clock = search_clock(inputs)
    return finish_search(inputs, evaluator, record.teaching, record.history, clock, record.seconds)


def restored(
    saved: SavedSearch, inputs: RunInputs, numbers: Sequence[int], every_start: bool = False
) -> Evaluator:
    """Return an evaluator that holds these trials. Raise InputError if the teacher has changed."""
    record, history = saved.record, saved.record.history
    names = [history.backbone(history.trials[number]) for number in numbers]
    names += [start.backbone for start in history.starts if every_start]
    given = inputs.recipe, inputs.teacher, record.latency
    backbones = {
        name: load_backbone(inputs.recipe.student or record.backbones[name], *given)
        for name in dict.fromkeys(names)
    }
    evaluator = make_evaluator(inputs, backbones, record.reference_ms)
    if abs(evaluator.val.teacher.error - history.teacher.score.error) > SAME_TEACHER:
        raise InputError(
            f"The teacher answers differently than in the search in {saved.folder}. Name the "
            "teacher and weights that it used, or run a new search."
        )
    for number, name in zip(numbers, names, strict=False):
        evaluator.students[number] = saved.student(number, evaluator.backbones[name].network)
    return evaluator
