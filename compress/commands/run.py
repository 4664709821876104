"""`run`: the whole pipeline, from a teacher and data to one ONNX file and its report."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from compress.commands.continued import continuation, search_on
from compress.commands.explicit import follow_recipe
from compress.commands.inputs import RunInputs, prepare
from compress.commands.job import FollowUp, do_job
from compress.commands.objects import Objects
from compress.commands.publish import publish
from compress.commands.result import RunResult
from compress.commands.searched import search_for_student
from compress.config.loader import load_recipe
from compress.config.recipe import Recipe
from compress.data.splits import Data
from compress.report.schema import Report
from compress.runtime import progress
from compress.runtime.clock import Clock
from compress.search.saved import SavedSearch
from compress.targets.named import target_named


def run(recipe: str | Path | None = None, *, continue_: bool = False, **options: Any) -> Report:
    """Compress a teacher. `recipe` is a name or a YAML file, and `options` override its keys.

    The default recipe is `auto`. A model may also be an `nn.Module`, and `data` a `Dataset` or a
    dict of them by split. `continue_` goes on from the trials of the finished search in `out`.
    """
    objects = Objects()
    loaded = load_recipe(recipe, objects.named(options))
    if not continue_:
        return execute(loaded, objects)
    saved = SavedSearch.read(loaded.out)
    repeated, follow_up = continuation(saved, loaded)
    return execute(repeated, objects, partial(search_on, saved), saved, follow_up)


def execute(
    recipe: Recipe,
    objects: Objects,
    stages: Callable[[RunInputs], RunResult] | None = None,
    saved: SavedSearch | None = None,
    follow_up: FollowUp | None = None,
) -> Report:
    """Run a loaded recipe. `objects` holds any modules and data that were given in Python.

    A run that builds on a `saved` search names its own `stages`.
    """
    target = target_named(recipe.target, threads=recipe.threads, batch=recipe.batch)
    make = stages or (search_for_student if recipe.searches else follow_recipe)

    def work(data: Data, clock: Clock) -> Report:
        if saved:
            saved.require_data(data)
        wait = Clock()
        with target:
            # The time that a user takes to open a page is not the run's.
            clock = replace(clock, started=clock.started + wait.elapsed)
            progress.step("Checking the teacher", clock)
            inputs = prepare(recipe, data, clock, target, saved.record.sizes if saved else None)
            result = make(inputs)
            progress.step("Testing and timing", clock)
            return publish(inputs, result)

    return do_job(recipe, objects, work, 5, follow_up)
