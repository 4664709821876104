"""The report's tables and sentences as plain text, for both the terminal and the page."""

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
    """Format a number with about three significant digits, and never with an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.001 else f"{value:.4f}"


def count(value: float) -> str:
    """Format a count with a suffix of k, M or G."""
    for unit, size in ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if value >= size:
            return figure(value / size) + unit
    return figure(value)


def stage_table(report: Report) -> Table:
    """Return the accuracy, latency and size of the file that each stage exported."""
    accuracy = "Top-1" if report.labelled else "Agrees"
    columns = ["Stage", "Input", accuracy, "p50 ms", "p90", "p99", "MB", "Params", "MACs"]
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


def precision_table(report: Report) -> Table:
    """Return the measurements and the outcome of each precision that was tried."""
    columns = ["Precision", "Integer MACs", "Agreement", "Expected drop", "p50 ms", "MB", "Outcome"]
    rows = [
        [
            _name(each),
            f"{each.integer_share:.0%}",
            f"{each.val_agreement:.1f}",
            f"{each.val_drop:z.2f}",
            *map(figure, (each.latency_ms, each.size_mb)),
            _outcome(each, report.chosen_precision)[0],
        ]
        for each in report.forms
    ]
    return Table(columns, rows)


def _name(result: PrecisionResult) -> str:
    return result.precision + " with QAT" * bool(result.qat_steps)


def _outcome(result: PrecisionResult, chosen: PrecisionResult) -> tuple[str, str]:
    """Return how a precision compares with the chosen one, and the figure that shows it."""
    if not result.accurate and result.val_drop > chosen.val_drop:
        return "less accurate", f"an expected drop of {result.val_drop:z.2f} points"
    if result.latency_ms <= chosen.latency_ms and result.size_mb > chosen.size_mb:
        return "larger", f"{figure(result.size_mb)} MB"
    word = "slower" if result.latency_ms > chosen.latency_ms else "not chosen"
    return "chosen" if result.chosen else word, f"{figure(result.latency_ms)} ms"


def precision_line(report: Report) -> str:
    """Return sentences that say which precision was chosen and why, from the measurements."""
    chosen = report.chosen_precision
    others = [each for each in report.forms if each is not chosen]
    line = f"Chose {_name(chosen)}" + ", the only precision measured" * (not others)
    if baseline := next((each for each in others if each.precision == "float32"), None):
        others.remove(baseline)
        speed = f"{baseline.latency_ms / chosen.latency_ms:.1f}x "
        size = chosen.size_mb / baseline.size_mb
        line += f": {speed * (speed != '1.0x ')}as fast as float32, and {size:.0%} of its size"
    if chosen.integer_share:
        line += f". It runs {chosen.integer_share:.0%} of its MACs in integer kernels"
    reasons = ["{} is {} ({})".format(_name(each), *_outcome(each, chosen)) for each in others]
    return f"{line}. By comparison, {', and '.join(reasons)}." if reasons else f"{line}."


def operator_table(report: Report) -> Table:
    """Return the count of the final model's operators, by type and by how they run."""
    kinds = report.chosen_precision.operators.items()
    rows = [[op, kind, str(count)] for kind, counts in kinds for op, count in counts.items()]
    return Table(["Operator", "Runs as", "Count"], rows)


def frontier_table(report: Report) -> Table:
    """Return the Pareto-optimal candidates and the chosen one, the fastest first."""
    rows, best = [], float("inf")
    for each in sorted(report.candidates, key=lambda each: each.latency_ms):
        if each.val_drop < best or each.chosen:
            best = min(best, each.val_drop)
            latency = figure(each.latency_ms) + ("" if each.measured else " (estimate)")
            scores = f"{each.val_top1:.1f}", f"{each.val_drop:z.1f}"
            resolution = str(min(each.resolution))
            trial = str(each.trial), each.origin, resolution
            rows.append([*trial, latency, *scores, "chosen" * each.chosen])
    return Table(["Trial", "Backbone", "Input", "ms", "Val top-1", "Val drop", ""], rows)


def recall_table(report: Report) -> Table:
    """Return the classes with the worst change in recall, from the teacher to the final model."""
    before, after = report.stages[0].recalls, report.stages[-1].recalls
    changes = {name: after[name] - before[name] for name in before}
    names = sorted(before, key=lambda name: changes[name])[:WORST_CLASSES]
    rows = [[n, f"{before[n]:.1f}", f"{after[n]:.1f}", f"{changes[n]:+.1f}"] for n in names]
    return Table(["Class", "Teacher", "Student", "Change"], rows)


def method(report: Report) -> str:
    """Return sentences that say where the models were timed, and what preprocessing adds."""
    teacher, final = report.stages[0], report.stages[-1]
    return (
        f"Timed on {report.conditions}. Resizing and normalising an image adds "
        f"{figure(final.preprocess_ms)} ms (teacher: {figure(teacher.preprocess_ms)} ms)."
    )


def title(report: Report) -> str:
    """Return the page's title, which names the teacher and the data without their folders."""

    def short(name: str) -> str:
        return PurePath(name).name.removeprefix("python:")

    teacher = report.recipe["teacher"]
    names = " + ".join(map(short, [teacher] if isinstance(teacher, str) else teacher))
    return f"{names} on {short(report.recipe['data'])}, compressed"


def change(report: Report, unit: str) -> str:
    """Return the teacher's and the final model's figure in "ms", "MB" or "%", as "A to B"."""
    metric = report.recipe["metric"]
    before, after = (
        {"ms": stage.latency.p50, "MB": stage.size_mb, "%": getattr(stage, metric)}[unit]
        for stage in (report.stages[0], report.stages[-1])
    )
    return f"{figure(before)} to {figure(after)} {unit}".replace(" %", "%")


def stage_latencies(report: Report) -> dict[str, Latency]:
    return {stage.name: stage.latency for stage in report.stages}
