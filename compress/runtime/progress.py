"""How stages tell of their progress without knowing who, if anyone, is watching."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from compress.errors import as_text

if TYPE_CHECKING:
    from compress.runtime.clock import Clock

Item = TypeVar("Item")
Update = Callable[[float], None]


def printable(message: str) -> str:
    """Return the message with every control character escaped, except its line breaks."""
    return "\n".join(map(as_text, message.split("\n")))


class Watcher:
    """Ignores everything; the terminal overrides it."""

    def task(self, title: str) -> AbstractContextManager[Update]:
        return nullcontext(lambda share: None)

    def begin(self, steps: int, seconds: float | None) -> None:
        pass

    def step(self, title: str, elapsed: float) -> None:
        pass

    def say(self, message: str) -> None:
        pass

    def announce(self, message: str) -> None:
        """What the user must act on is shown even when no one watches."""
        print(printable(message), file=sys.stderr)


_SILENT = Watcher()
_watcher = ContextVar("watcher", default=_SILENT)
_listener: ContextVar[Callable[[dict[str, float]], None] | None] = ContextVar(
    "losses", default=None
)
_DISCARDED: list[str] = []
_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def shown() -> AbstractContextManager[None]:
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
    """A piece of work. Call what it yields with the share that is done."""
    return _watcher.get().task(title)


def track(items: Sequence[Item], title: str) -> Iterator[Item]:
    with task(title) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done / len(items))


@contextmanager
def losses_to(listener: Callable[[dict[str, float]], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def trained(*steps: dict[str, float]) -> None:
    """Training steps have ended with these losses, now or in an earlier try."""
    if listener := _listener.get():
        for terms in steps:
            listener(terms)


def say(message: str) -> None:
    _watcher.get().say(message)


def announce(message: str) -> None:
    _watcher.get().announce(message)


def note(message: str) -> None:
    """Say something that a reader of the result must know too."""
    notes = _notes.get()
    if notes is not _DISCARDED and message not in (notes or ()):
        say(message)
        if notes is not None:
            notes.append(message)


def notes() -> list[str]:
    return _notes.get() or []


@contextmanager
def taking_notes(into: list[str] | None = None) -> Iterator[list[str]]:
    notes = [] if into is None else into
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def without_notes() -> AbstractContextManager[object]:
    return taking_notes(_DISCARDED)
