"""`run`: recipe, teacher and data, shrink, distill, quantize, export, measure, report."""

from pathlib import Path
from typing import Any

import torch

from compress import progress
from compress.clock import Clock, now
from compress.data.read import read_data
from compress.networks.architectures import lending
from compress.pipeline.allocator import keep_freed_memory
from compress.pipeline.explicit import follow_recipe
from compress.pipeline.folder import claim, resuming
from compress.pipeline.objects import Objects
from compress.pipeline.publish import publish
from compress.pipeline.recipes import load_recipe
from compress.pipeline.searched import search_for_student
from compress.pipeline.state import RunState
from compress.recipe import Recipe
from compress.report.schema import Report


def run(recipe: str | Path | None = None, **options: Any) -> Report:
    """Compress a teacher. `recipe` is a name or a YAML file, and `options` override its keys.

    A model may also be an `nn.Module`, and `data` a `Dataset` or a dict of them by split.
    """
    objects = Objects()
    return execute(load_recipe(recipe, objects.named(options)), objects)


def execute(recipe: Recipe, objects: Objects) -> Report:
    sources = [part for teacher in recipe.teachers for part in teacher]
    sources += recipe.student, recipe.student_weights, recipe.assistant
    begun = now()
    with claim(recipe, *sources), progress.taking_notes() as notes, lending(objects.modules):
        keep_freed_memory()
        torch.manual_seed(recipe.seed)
        data = read_data(objects.source(recipe.data), recipe.out)
        with resuming(recipe, data):
            state = RunState(recipe, data, Clock.for_command(recipe.time, begun), notes)
            (search_for_student if recipe.searches else follow_recipe)(state)
            return publish(state)
