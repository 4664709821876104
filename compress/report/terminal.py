"""Printing tables and the report on stdout."""

from rich import box
from rich.console import JustifyMethod
from rich.table import Table as RichTable

from compress.errors import as_text
from compress.report import tables
from compress.report.schema import Report
from compress.runtime.bars import console
from compress.runtime.progress import printable

LOG_WIDTH = 200


def print_table(table: tables.Table, text_columns: int = 1) -> None:
    """Print a table, unless it is empty. The first `text_columns` columns are aligned left."""
    rendered = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(table.columns):
        justify: JustifyMethod = "left" if index < text_columns else "right"
        rendered.add_column(as_text(column), justify=justify, overflow="fold")
    for row in table.rows:
        rendered.add_row(*map(as_text, row))
    out = console()
    out.width = out.width if out.is_terminal else LOG_WIDTH
    if table.rows:
        out.print(rendered, soft_wrap=False)


def print_report(report: Report) -> None:
    print_table(tables.stage_table(report))
    out = console()
    out.print(report.summary, style="bold")
    colour = "green" if report.within_budget else "red"
    out.print(report.verdict, style=colour if report.outcome else None)
    details = report.student_origin, tables.precision_line(report), tables.method(report)
    for line in (*details, *report.notes):
        out.print(printable(line))
    out.print(f"Wrote model.onnx, report.html and disagreements.html to {as_text(report.out)}.")
