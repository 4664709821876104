"""The end of a run: measure its files, judge them, and write the folder."""

from statistics import fmean

import yaml

from compress import progress
from compress.networks.saved import network_files
from compress.pipeline.folder import write_results
from compress.pipeline.measure import measure_stages
from compress.pipeline.recipes import replayable
from compress.pipeline.state import RunState
from compress.report.accuracy import balancing_weights, compare
from compress.report.judge import check_budget, collapsed_classes
from compress.report.page import render_page
from compress.report.schema import Report

CURVE_POINTS = 100


def publish(state: RunState) -> Report:
    report = _report(state)
    teacher, *_, final = state.files.values()
    recipe_yaml = yaml.safe_dump(report.recipe, sort_keys=False, allow_unicode=True)
    files = {
        "model.onnx": final.model,
        "teacher.onnx": teacher.model,
        "recipe.yaml": recipe_yaml.encode(),
        "report.html": render_page(report, recipe_yaml).encode(),
        **network_files(final.network),
    }
    write_results(state.recipe.out, files, report.model_dump_json(indent=2))
    return report


def _report(state: RunState) -> Report:
    recipe, data, target = state.recipe, state.data, state.target
    stages, right = measure_stages(state.files, data.test, target)
    teacher, final = stages[0], stages[-1]
    weights = balancing_weights(data.test.names) if recipe.metric == "balanced" else None
    drop = compare(right[0], right[-1], weights)
    budget = check_budget(recipe, drop, final)

    notes = [*progress.notes(), *collapsed_classes(data.test, right[0], right[-1])]
    credits = dict.fromkeys(file.network.credit for file in state.files.values())
    notes += [f"Pretrained weights: {credit}." for credit in credits if credit]
    if any(form.precision == "float32" for form in state.forms[:-1]):
        notes.append(
            "The precision was chosen on this CPU; on another, such as Arm, it may differ."
        )
    return Report(
        out=str(recipe.out),
        speedup=teacher.latency.p50 / final.latency.p50,
        smaller=teacher.size_mb / final.size_mb,
        labelled=state.labelled,
        drop=drop,
        within_budget=all(check.met for check in budget),
        budget=budget,
        stages=stages,
        forms=state.forms,
        candidates=state.candidates,
        conditions=target.conditions(),
        images={"train": len(data.train), "val": len(data.val), "test": len(data.test)},
        losses=_curves(state.losses),
        notes=notes,
        recipe=replayable(recipe),
        seconds=state.clock.elapsed,
    )


def _curves(losses: list[dict[str, float]]) -> dict[str, list[float]]:
    """Each term's mean over equal runs of steps."""
    stride = len(losses) // CURVE_POINTS + 1
    runs = [losses[start : start + stride] for start in range(0, len(losses), stride)]
    terms = losses[0] if losses else {}
    return {term: [round(fmean(step[term] for step in run), 5) for run in runs] for term in terms}
