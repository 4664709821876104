"""Printing tables and the report on stdout."""

from rich import box
from rich.table import Table as RichTable

from compress.errors import as_text
from compress.report import tables
from compress.report.schema import Report
from compress.runtime.bars import console
from compress.runtime.progress import printable

LOG_WIDTH = 200


def print_table(table: tables.Table, text_columns: int = 1) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(table.columns):
        drawn.add_column(
            as_text(column), justify="left" if index < text_columns else "right", overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(*map(as_text, row))
    out = console()
    out.width = out.width if out.is_terminal else LOG_WIDTH
    if table.rows:
        out.print(drawn, soft_wrap=False)


def print_report(report: Report) -> None:
    print_table(tables.stage_table(report))
    out = console()
    out.print(report.summary, style="bold")
    colour = "green" if report.within_budget else "red"
    out.print(report.verdict, style=colour if report.outcome else None)
    for line in (
        report.student_origin,
        tables.precision_line(report),
        tables.method(report),
        *report.notes,
    ):
        out.print(printable(line))
    out.print(f"Wrote model.onnx, report.html and disagreements.html to {as_text(report.out)}.")
