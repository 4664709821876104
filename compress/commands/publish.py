"""The end of a run: measure its files, judge them, and write the folder."""

from pathlib import PurePath
from statistics import fmean

import numpy as np
import yaml

from compress.commands.folder import write_run
from compress.commands.inputs import RunInputs
from compress.commands.measure import measure_stages
from compress.commands.result import RunResult
from compress.config.loader import replayable
from compress.errors import as_text
from compress.networks.loading.saved import network_files
from compress.networks.network import Network
from compress.report.page import disagreements_page, report_page
from compress.report.privacy import Redactor, forwardable, map_strings
from compress.report.schema import Disagreement, Report, Stage
from compress.report.verdict import collapsed_classes, judge, metric_weights, unrecognised_classes
from compress.runtime import progress
from compress.tasks.metrics import score_interval

CURVE_POINTS = 100
PICTURES = 12


def publish(inputs: RunInputs, result: RunResult) -> Report:
    """Test and time each stage's file, write the run folder, and return the report."""
    stages, answers = measure_stages(result.files, inputs.data.test, inputs.target)
    differing = np.flatnonzero(answers[0] != answers[-1])
    shown = differing[:: max(1, len(differing) // PICTURES)][:PICTURES]
    report = _report(inputs, result, stages, answers, shown)
    teacher, *_, final = result.files.values()
    recipe = result.recipe
    public = forwardable(report, Redactor(recipe))
    recipe_text = yaml.safe_dump(replayable(recipe), sort_keys=False, allow_unicode=True)
    pictures = inputs.data.test.take(shown).files
    files = {
        "model.onnx": final.model,
        "teacher.onnx": teacher.model,
        "recipe.yaml": recipe_text.encode(),
        "report.html": report_page(public).encode(),
        "disagreements.html": disagreements_page(report, pictures).encode(),
        **network_files(final.network),
        **result.trials,
    }
    write_run(recipe.out, files, public.model_dump_json(indent=2))
    return report


def _report(
    inputs: RunInputs,
    result: RunResult,
    stages: list[Stage],
    answers: list[np.ndarray],
    shown: np.ndarray,
) -> Report:
    """Assemble the report. `shown` indexes the test images that it lists as disagreements."""
    recipe, data, target = result.recipe, inputs.data, inputs.target
    labels = inputs.teacher.labels
    right = [each == inputs.teacher.task.targets(data.test) for each in answers]
    teacher, final = stages[0], stages[-1]
    drop = score_interval(right[0], right[-1], metric_weights(recipe, data.test))
    verdict = judge(recipe, data.test, drop, teacher, final, len(labels))

    usual = 0 if inputs.labelled else drop.points  # Against its own answers a teacher scores 100.
    notes = [
        *progress.notes(),
        *unrecognised_classes(data.test, right[0]),
        *collapsed_classes(data.test, right[0], right[-1], usual),
    ]
    credits = dict.fromkeys(file.network.credit for file in result.files.values())
    notes += [f"Pretrained weights: {credit}." for credit in credits if credit]
    if len({bool(each.integer_share) for each in result.precisions}) > 1:
        notes.append(
            "A precision that wins on this target may not on another: x86, native Arm and "
            "WebAssembly differ most in their integer kernels."
        )
    return Report(
        out=as_text(recipe.out),
        speedup=teacher.latency.p50 / final.latency.p50,
        smaller=teacher.size_mb / final.size_mb,
        labelled=inputs.labelled,
        drop=drop,
        outcome=verdict.outcome,
        verdict=verdict.line,
        within_budget=all(check.met for check in verdict.checks),
        budget=verdict.checks,
        stages=stages,
        forms=result.precisions,
        candidates=[
            each.model_copy(update={"origin": as_text(each.origin)}) for each in result.candidates
        ],
        conditions=target.conditions(),
        images={"train": len(data.train), "val": len(data.val), "test": len(data.test)},
        widths=_widths(result.start, result.files["quantized"].network) if result.start else {},
        disagreements=[
            Disagreement(
                file=as_text(PurePath(str(data.test.files[at])).name),
                label=data.test.names[at],
                teacher=labels[answers[0][at]],
                student=labels[answers[-1][at]],
            )
            for at in shown
        ],
        losses=_curves(result.losses),
        notes=list(map(progress.printable, notes)),
        recipe=map_strings(as_text, replayable(recipe)),
        seconds=inputs.clock.elapsed,
    )


def _widths(start: Network, end: Network) -> dict[str, tuple[int, int]]:
    """Return each layer's width before and after pruning, or nothing if they do not compare."""

    def layer_widths(network: Network) -> dict[str, int]:
        names = network.structure.by_layer(lambda _: 0)
        return {name: len(network.module.get_parameter(f"{name}.weight")) for name in names}

    before, after = layer_widths(start), layer_widths(end)
    widths = {name: (width, after.get(name, 0)) for name, width in before.items()}
    return {} if before == after or not after.keys() <= before.keys() else widths


def _curves(losses: list[dict[str, float]]) -> dict[str, list[float]]:
    """Return each loss term's curve, averaged down to at most `CURVE_POINTS` points."""
    stride = len(losses) // CURVE_POINTS + 1
    runs = [losses[start : start + stride] for start in range(0, len(losses), stride)]
    terms = losses[0] if losses else {}
    return {term: [round(fmean(step[term] for step in run), 5) for run in runs] for term in terms}
