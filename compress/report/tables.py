"""The report's tables and sentences as plain text, for the terminal and the page alike."""

from pathlib import PurePath
from typing import NamedTuple

from compress.quantize.result import PrecisionResult
from compress.report.schema import Report
from compress.targets.timing import Latency

WORST_CLASSES = 10


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.001 else f"{value:.4f}"


def count(value: float) -> str:
    unit, size = next(
        ((u, s) for u, s in (("G", 1e9), ("M", 1e6), ("k", 1e3)) if value >= s), ("", 1)
    )
    return figure(value / size) + unit


def stage_table(report: Report) -> Table:
    columns = [
        "Stage",
        "Input",
        "Top-1" if report.labelled else "Agrees",
        "p50 ms",
        "p90",
        "p99",
        "MB",
        "Params",
        "MACs",
    ]
    rows = [
        [
            stage.name,
            "x".join(map(str, stage.resolution)),
            f"{stage.top1:.1f}",
            *map(figure, (stage.latency.p50, stage.latency.p90, stage.latency.p99, stage.size_mb)),
            *map(count, (stage.parameters, stage.macs)),
        ]
        for stage in report.stages
    ]
    return Table(columns, rows)


def form_table(report: Report) -> Table:
    columns = ["Precision", "Integer MACs", "Agreement", "Expected drop", "p50 ms", "MB", "Outcome"]
    rows = [
        [
            _name(form),
            f"{form.integer_share:.0%}",
            f"{form.val_agreement:.1f}",
            f"{form.val_drop:z.2f}",
            *map(figure, (form.latency_ms, form.size_mb)),
            _outcome(form, report.chosen_precision),
        ]
        for form in report.forms
    ]
    return Table(columns, rows)


def _name(form: PrecisionResult) -> str:
    return form.precision + " with training" * bool(form.qat_steps)


def _outcome(form: PrecisionResult, kept: PrecisionResult) -> str:
    if form.chosen:
        return "kept"
    if not form.accurate and form.val_drop > kept.val_drop:
        return "loses accuracy"
    return "slower" if form.latency_ms > kept.latency_ms else "larger"


def precision_line(report: Report) -> str:
    kept = report.chosen_precision
    others = [
        f"{_name(form)} ({_outcome(form, kept)})" for form in report.forms if form is not kept
    ]
    why = f"Passed over: {', '.join(others)}." if others else "It was asked for."
    share = f", with {kept.integer_share:.0%} of its MACs in integer kernels"
    return f"Precision: {_name(kept)}{share * bool(kept.integer_share)}. {why}"


def operator_table(report: Report) -> Table:
    kinds = report.chosen_precision.operators.items()
    rows = [[op, kind, str(count)] for kind, counts in kinds for op, count in counts.items()]
    return Table(["Operator", "Runs as", "Count"], rows)


def frontier_table(report: Report) -> Table:
    """The candidates that no other beats on both counts, and the chosen one; the fastest first."""
    rows, best = [], float("inf")
    for each in sorted(report.candidates, key=lambda each: each.latency_ms):
        if each.val_drop < best or each.chosen:
            best = min(best, each.val_drop)
            latency = figure(each.latency_ms) + ("" if each.measured else " (estimate)")
            scores = f"{each.val_top1:.1f}", f"{each.val_drop:z.1f}"
            rows.append(
                [each.origin, str(min(each.resolution)), latency, *scores, "chosen" * each.chosen]
            )
    return Table(["Cut from", "Input", "ms", "Val top-1", "Val drop", ""], rows)


def recall_table(report: Report) -> Table:
    before, after = report.stages[0].recalls, report.stages[-1].recalls
    names = sorted(before, key=lambda name: after[name] - before[name])[:WORST_CLASSES]
    rows = [
        [n, f"{before[n]:.1f}", f"{after[n]:.1f}", f"{after[n] - before[n]:+.1f}"] for n in names
    ]
    return Table(["Class", "Teacher", "Student", "Change"], rows)


def method(report: Report) -> str:
    teacher, final = report.stages[0], report.stages[-1]
    return (
        f"Timed on {report.conditions}. Resizing and normalising an "
        f"image adds {figure(final.preprocess_ms)} ms "
        f"(teacher: {figure(teacher.preprocess_ms)} ms)."
    )


def title(report: Report) -> str:
    """By the last part of each path."""

    def short(name: str) -> str:
        return PurePath(name).name.removeprefix("python:")

    teacher = report.recipe["teacher"]
    names = " + ".join(map(short, [teacher] if isinstance(teacher, str) else teacher))
    return f"{names} on {short(report.recipe['data'])}, compressed"


def change(report: Report, unit: str) -> str:
    metric = report.recipe["metric"]
    before, after = (
        {"ms": stage.latency.p50, "MB": stage.size_mb, "%": getattr(stage, metric)}[unit]
        for stage in (report.stages[0], report.stages[-1])
    )
    return f"{figure(before)} to {figure(after)} {unit}".replace(" %", "%")


def stage_latencies(report: Report) -> dict[str, Latency]:
    return {stage.name: stage.latency for stage in report.stages}
