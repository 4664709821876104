"""`run`: the whole pipeline, from a teacher and data to one ONNX file and its report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from compress.commands.explicit import follow_recipe
from compress.commands.inputs import prepare
from compress.commands.job import do_job
from compress.commands.objects import Objects
from compress.commands.publish import publish
from compress.commands.searched import search_for_student
from compress.config.loader import load_recipe
from compress.config.recipe import Recipe
from compress.data.splits import Data
from compress.report.schema import Report
from compress.runtime import progress
from compress.runtime.clock import Clock
from compress.targets.named import target_named


def run(recipe: str | Path | None = None, **options: Any) -> Report:
    """Compress a teacher. `recipe` is a name or a YAML file, and `options` override its keys.

    The default recipe is `auto`. A model may also be an `nn.Module`, and `data` a `Dataset` or a
    dict of them by split.
    """
    objects = Objects()
    return execute(load_recipe(recipe, objects.named(options)), objects)


def execute(recipe: Recipe, objects: Objects) -> Report:
    """Run a loaded recipe. `objects` holds any modules and data that were given in Python."""
    target = target_named(recipe.target, threads=recipe.threads, batch=recipe.batch)

    def work(data: Data, clock: Clock) -> Report:
        wait = Clock()
        with target:
            # The time that a user takes to open a page is not the run's.
            clock = replace(clock, started=clock.started + wait.elapsed)
            progress.step("Checking the teacher", clock)
            inputs = prepare(recipe, data, clock, target)
            result = (search_for_student if recipe.searches else follow_recipe)(inputs)
            progress.step("Testing and timing", clock)
            return publish(inputs, result)

    return do_job(recipe, objects, work, steps=5)
