"""The report's tables and sentences as plain text, for the terminal and the page alike."""

from typing import NamedTuple

from compress.report.schema import Check, Report

BUDGET_UNITS = {"max_drop": "points", "latency": "ms", "size": "MB"}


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
    columns = ["Stage", "Input", "Top-1", "p50 ms", "p90", "p99", "MB", "Params", "MACs"]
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
    columns = ["Precision", "Val top-1", "Expected top-1", "p50 ms", "MB", "Outcome"]
    rows = []
    for form in report.forms:
        kept = form.precision == report.stages[-1].precision
        outcome = "kept" if kept else "" if form.accurate else "loses accuracy"
        scores = (f"{score:.1f}" for score in (form.val_top1, form.val_expected_top1))
        rows.append(
            [form.precision, *scores, figure(form.latency_ms), figure(form.size_mb), outcome]
        )
    return Table(columns, rows)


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


def recall_table(report: Report, most: int = 20) -> Table:
    before, after = report.stages[0].recalls, report.stages[-1].recalls
    names = sorted(before, key=lambda name: after[name] - before[name])[:most]
    rows = [
        [n, f"{before[n]:.1f}", f"{after[n]:.1f}", f"{after[n] - before[n]:+.1f}"] for n in names
    ]
    return Table(["Class", "Teacher", "Student", "Change"], rows)


def method(report: Report) -> str:
    teacher, final = report.stages[0], report.stages[-1]
    return (
        f"Precision: {final.precision}. Timed on {report.conditions}. Resizing and normalising an "
        f"image adds {figure(final.preprocess_ms)} ms "
        f"(teacher: {figure(teacher.preprocess_ms)} ms)."
    )


def budget_line(check: Check) -> str:
    outcome = "met" if check.met else "missed"
    return (
        f"Budget {check.name} {check.limit:g} {BUDGET_UNITS[check.name]}: {outcome}, "
        f"at {check.measured:.3g}. {check.remark}"
    ).strip()
