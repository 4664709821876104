"""`run`: recipe, teacher and data, shrink, distill, quantize, export, measure, report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from compress.clock import Clock
from compress.data.splits import Data
from compress.pipeline.explicit import follow_recipe
from compress.pipeline.job import perform
from compress.pipeline.objects import Objects
from compress.pipeline.publish import publish
from compress.pipeline.recipes import load_recipe
from compress.pipeline.searched import search_for_student
from compress.pipeline.state import RunState
from compress.recipe import Recipe
from compress.report.schema import Report
from compress.targets.named import target_named


def run(recipe: str | Path | None = None, **options: Any) -> Report:
    """Compress a teacher. `recipe` is a name or a YAML file, and `options` override its keys.

    A model may also be an `nn.Module`, and `data` a `Dataset` or a dict of them by split.
    """
    objects = Objects()
    return execute(load_recipe(recipe, objects.named(options)), objects)


def execute(recipe: Recipe, objects: Objects) -> Report:
    target = target_named(recipe.target, threads=recipe.threads, batch=recipe.batch)

    def work(data: Data, clock: Clock) -> Report:
        wait = Clock()
        with target:
            # The time that a user takes to open a page is not the run's.
            clock = replace(clock, started=clock.started + wait.elapsed)
            state = RunState(recipe, data, clock, target)
            (search_for_student if recipe.searches else follow_recipe)(state)
            return publish(state)

    return perform(recipe, objects, work)
