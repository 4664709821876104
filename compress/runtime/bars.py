"""Showing progress on stderr."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from compress.errors import as_text
from compress.runtime import progress
from compress.runtime.progress import printable

REDRAW_SECONDS, LOG_SECONDS = 0.2, 30


def console(stderr: bool = False) -> Console:
    """Return a console that prints text literally, so that no name is taken for markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Bars(progress.Watcher):
    """A watcher that draws progress bars on a terminal, and prints occasional lines to a log."""

    def __init__(self) -> None:
        self.console = console(stderr=True)
        self.begin(0, None)

    def begin(self, steps: int, seconds: float | None) -> None:
        self.steps, self.seconds, self.number, self.started = steps, seconds, 0, monotonic()

    def step(self, title: str, elapsed: float) -> None:
        self.number, self.started = self.number + 1, monotonic() - elapsed
        self.console.print(f"Step {self.number} of {self.steps}: {title}{self._time_left()}")

    def _time_left(self) -> str:
        """Return a suffix that says how much of `--time` is left, or "" if there is no limit."""
        left = max(0, round((self.seconds or 0) - (monotonic() - self.started)))
        return f" ({left // 60}:{left % 60:02} of --time left)" if self.seconds else ""

    @contextmanager
    def task(self, title: str) -> Iterator[progress.Update]:
        """Show a bar for one piece of work, and yield the function that updates it.

        Only that function redraws the bar, since a drawing thread would disturb latency
        measurements.
        """
        label = TextColumn("{task.description}", markup=False)
        columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        live = self.console.is_terminal
        bar = Progress(
            *columns, console=self.console, auto_refresh=False, transient=True, disable=not live
        )
        row = bar.add_task(as_text(title), total=1)
        begun = shown = monotonic()

        def update(share: float) -> None:
            nonlocal shown
            if monotonic() - shown > (REDRAW_SECONDS if live else LOG_SECONDS) and share:
                shown = monotonic()
                description = as_text(title) + self._time_left()
                bar.update(row, completed=share, description=description, refresh=True)
                if not live:
                    left = (shown - begun) * (1 / share - 1)
                    self.say(f"{title}: {share:.0%}, {left:.0f} s left")

        with bar if live else nullcontext():
            yield update
        if (seconds := monotonic() - begun) >= 1:
            self.say(f"{title}: done in {seconds:.0f} s{self._time_left()}")

    def say(self, message: str) -> None:
        self.console.print(printable(message), style="dim")

    def announce(self, message: str) -> None:
        self.console.print(printable(message))
