"""`run`: recipe, teacher and data, shrink, distill, quantize, export, measure, report."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from compress import progress
from compress.clock import Clock
from compress.data.folders import read_data
from compress.data.splits import Data
from compress.data.views import Views
from compress.distill.features import pair_layers
from compress.distill.stage import distill
from compress.export.stage import Exported
from compress.networks.network import Network
from compress.pipeline.allocator import keep_freed_memory
from compress.pipeline.finishing import Finishing
from compress.pipeline.folder import claim
from compress.pipeline.prepare import (
    check_teacher,
    load_student,
    load_teacher,
    with_labels,
)
from compress.pipeline.publish import Outcome, publish
from compress.pipeline.recipes import load_recipe
from compress.quantize.stage import quantize
from compress.recipe import DEFAULT_SECONDS, Augment, Recipe, Shrink
from compress.report.schema import Report
from compress.shrink.stage import shrink
from compress.targets.cpu import Cpu

HALF_WIDTH = Shrink(width=0.5)
MOST_VAL_IMAGES = 2000


def run(recipe: str | Path | None = None, **options: Any) -> Report:
    """Compress a teacher. `recipe` is a name or a YAML file, and `options` override its keys."""
    return execute(load_recipe(recipe, options))


def execute(recipe: Recipe) -> Report:
    clock = Clock.for_command(recipe.time or DEFAULT_SECONDS)
    with (
        claim(recipe, recipe.teacher, recipe.weights, recipe.student, recipe.student_weights),
        progress.taking_notes() as notes,
    ):
        keep_freed_memory()
        torch.manual_seed(recipe.seed)
        data = read_data(recipe.data)
        teacher = load_teacher(recipe, data)
        outcome = _compress(Outcome(recipe, notes), data, teacher, clock)
        return publish(outcome, data, clock)


def _compress(outcome: Outcome, data: Data, teacher: Network, clock: Clock) -> Outcome:
    recipe = outcome.recipe
    student = load_student(recipe.student, recipe, teacher) if recipe.student else teacher
    if recipe.distill:
        pair_layers(teacher, student, recipe.distill)  # A wrong name fails before the long work.
    augment = recipe.distill.augment if recipe.distill else Augment()
    views = Views(data.train, teacher.preprocess, augment, recipe.seed, recipe.out)
    val = data.val.sample(MOST_VAL_IMAGES)
    finishing = Finishing(val.files, recipe.input)

    def add(stage: str, network: Network) -> Exported:
        outcome.files[stage] = finishing.export(network, stage)
        return outcome.files[stage]

    check_teacher(add("teacher", teacher), val)

    if recipe.student:
        student = with_labels(student, list(teacher.labels), views)
    if cut := recipe.shrink or (HALF_WIDTH if recipe.distill and not recipe.student else None):
        student, cut = shrink(student, views, cut)
        outcome.chose(shrink=cut)
    if student is not teacher:
        add("pruned" if cut else "student", student)

    if recipe.distill:
        budget = clock.part(reserve=finishing.seconds_to_publish(recipe, len(val), len(data.test)))
        result, options = distill(teacher, student, views, recipe.distill, budget, recipe.out)
        outcome.chose(distill=options)
        outcome.losses = result.losses
        add("distilled", result.network)

    last = list(outcome.files.values())[-1]
    best = quantize(
        last.model,
        None if recipe.precision == "auto" else recipe.precision,
        views.split.files[: recipe.calibration_images],
        val,
        Cpu(recipe.threads, recipe.batch),
        fits=lambda form: form.size_mb <= (recipe.size or math.inf),
    )
    outcome.chose(precision=best.precision)
    outcome.forms = best.forms
    outcome.files["quantized"] = replace(last, model=best.model, precision=best.precision)
    return outcome
