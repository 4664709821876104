"""`run`: recipe, teacher and data, shrink, distill, quantize, export, measure, report."""

from pathlib import Path
from typing import Any

import torch

from compress import progress
from compress.clock import Clock
from compress.data.folders import read_data
from compress.pipeline.allocator import keep_freed_memory
from compress.pipeline.explicit import follow_recipe
from compress.pipeline.folder import claim
from compress.pipeline.publish import publish
from compress.pipeline.recipes import load_recipe
from compress.pipeline.searched import search_for_student
from compress.pipeline.state import RunState
from compress.recipe import DEFAULT_SECONDS, Recipe
from compress.report.schema import Report


def run(recipe: str | Path | None = None, **options: Any) -> Report:
    """Compress a teacher. `recipe` is a name or a YAML file, and `options` override its keys."""
    return execute(load_recipe(recipe, options))


def execute(recipe: Recipe) -> Report:
    clock = Clock.for_command(recipe.time or DEFAULT_SECONDS)
    sources = (
        recipe.teacher,
        recipe.weights,
        recipe.student,
        recipe.student_weights,
        recipe.assistant,
    )
    with claim(recipe, *sources), progress.taking_notes() as notes:
        keep_freed_memory()
        torch.manual_seed(recipe.seed)
        state = RunState(recipe, read_data(recipe.data), clock, notes)
        (search_for_student if recipe.searches else follow_recipe)(state)
        return publish(state)
