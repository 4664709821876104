"""Progress reporting that works the same whether or not anything displays it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from compress.errors import as_text

if TYPE_CHECKING:
    from compress.runtime.clock import Clock

Item = TypeVar("Item")
Update = Callable[[float], None]
LossListener = Callable[[dict[str, float]], None]


def printable(message: str) -> str:
    """Return the message with every control character escaped, except its line breaks."""
    return "\n".join(map(as_text, message.split("\n")))


class Watcher:
    """A receiver of progress events. This base class shows only announcements."""

    def task(self, title: str) -> AbstractContextManager[Update]:
        """Return a context for one piece of work, which yields a function to report progress."""
        return nullcontext(lambda share: None)

    def begin(self, steps: int, seconds: float | None) -> None:
        """Handle the start of a command of `steps` steps. `seconds` is its time limit, if any."""

    def step(self, title: str, elapsed: float) -> None:
        """Handle the start of the next step, `elapsed` seconds into the command."""

    def say(self, message: str) -> None:
        """Handle a status message."""

    def announce(self, message: str) -> None:
        """Print a message that the user must act on, even if progress is not shown."""
        print(printable(message), file=sys.stderr)


_SILENT = Watcher()
_watcher = ContextVar("watcher", default=_SILENT)
_listener: ContextVar[LossListener | None] = ContextVar("losses", default=None)
_DISCARDED: list[str] = []
_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


@contextmanager
def holding(variable: ContextVar[Any], value: Item) -> Iterator[Item]:
    """Set a context variable to `value` while inside, and yield that value."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def watched_by(watcher: Watcher) -> AbstractContextManager[object]:
    """Send progress events to `watcher` while inside."""
    return holding(_watcher, watcher)


def shown() -> AbstractContextManager[object]:
    """Draw progress on stderr while inside."""
    from compress.runtime.bars import Bars

    return watched_by(Bars())


def begin(steps: int, seconds: float | None) -> None:
    """Start a command of that many steps. `seconds` is its time limit, if it has one."""
    _watcher.get().begin(steps, seconds)


def step(title: str, clock: "Clock | None" = None) -> None:
    """Start the command's next step."""
    _watcher.get().step(title, clock.elapsed if clock else 0)


def task(title: str) -> AbstractContextManager[Update]:
    """Return a context for one piece of work. Call what it yields with the share that is done."""
    return _watcher.get().task(title)


def track(items: Sequence[Item], title: str) -> Iterator[Item]:
    """Yield the items, and report progress through them as a task."""
    with task(title) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done / len(items))


def losses_to(listener: LossListener) -> AbstractContextManager[object]:
    """Call `listener` with the loss terms of every training step while inside."""
    return holding(_listener, listener)


def trained(*steps: dict[str, float]) -> None:
    """Report the loss terms of training steps that just ended or were read from the cache."""
    if listener := _listener.get():
        for terms in steps:
            listener(terms)


def say(message: str) -> None:
    """Show a status message, if progress is shown."""
    _watcher.get().say(message)


def announce(message: str) -> None:
    """Show a message that the user must act on, even if progress is not shown."""
    _watcher.get().announce(message)


def note(message: str) -> None:
    """Show a message, and record it for the report. A message already recorded is skipped."""
    notes = _notes.get()
    if notes is not _DISCARDED and message not in (notes or ()):
        say(message)
        if notes is not None:
            notes.append(message)


def notes() -> list[str]:
    """Return the notes recorded so far."""
    return _notes.get() or []


def taking_notes() -> AbstractContextManager[list[str]]:
    """Record notes while inside, in a new list that the context yields."""
    return holding(_notes, [])


def without_notes() -> AbstractContextManager[object]:
    """Discard notes while inside, without showing them."""
    return holding(_notes, _DISCARDED)
