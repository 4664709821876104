"""Progress bars on stderr, and tables on stdout."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from time import monotonic

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table as RichTable

from compress import progress
from compress.errors import as_text
from compress.progress import printable
from compress.report import tables
from compress.report.schema import Report

REDRAW_SECONDS = 0.2
LOG_SECONDS, LOG_WIDTH = 30, 200


def console(stderr: bool = False) -> Console:
    # No markup: class and file names stay text.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Bars(progress.Watcher):
    """Bars on a terminal; in a log, a line now and then."""

    def __init__(self) -> None:
        self.console = console(stderr=True)

    @contextmanager
    def task(self, title: str) -> Iterator[progress.Update]:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            "left",
        )
        live = self.console.is_terminal
        # Redrawn from here, since a drawing thread would disturb what is being timed.
        bar = Progress(
            *columns, console=self.console, auto_refresh=False, transient=True, disable=not live
        )
        row = bar.add_task(as_text(title), total=1)
        begun = shown = monotonic()

        def update(share: float) -> None:
            nonlocal shown
            if monotonic() - shown > (REDRAW_SECONDS if live else LOG_SECONDS) and share:
                shown = monotonic()
                bar.update(row, completed=share, refresh=True)
                if not live:
                    self.say(
                        f"{title}: {share:.0%}, {(shown - begun) * (1 / share - 1):.0f} s left"
                    )

        with bar if live else nullcontext():
            yield update
        if (seconds := monotonic() - begun) >= 1:
            self.say(f"{title}: done in {seconds:.0f} s")

    def say(self, message: str) -> None:
        self.console.print(printable(message), style="dim")

    def announce(self, message: str) -> None:
        self.console.print(printable(message))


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
    for line in (tables.precision_line(report), tables.method(report), *report.notes):
        out.print(printable(line))
    out.print(f"Wrote model.onnx, report.html and disagreements.html to {as_text(report.out)}.")
