"""What lets a run resume: results kept under a hash of their inputs, and a log of the clock.

A resumed run starts from the top. Long steps find their results, and the clock gives the readings
that it gave before, so every decision falls as it did. At the first step that differs, time goes
on from the last reading.
"""

import hashlib
import json
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_json

from compress import progress

FORMAT = 1  # Work of another format is done again.
SAVING_SECONDS = 20
Result = TypeVar("Result")


def digest(*parts: Any) -> str:
    """Of buffers, and of anything that pydantic can write as JSON."""
    total = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes | memoryview) else to_json(part, fallback=str)
        total.update(hashlib.sha256(content).digest())
    return total.hexdigest()[:24]


class Journal:
    def __init__(self, folder: Path, seconds: float | None) -> None:
        self.folder, self.seconds = folder, seconds
        self.used = {"log"}
        self.steps: list[Step] = []  # in progress. Only what happens between steps is logged.
        self.shift = 0.0  # from the machine's clock to the run's
        self._past: deque[tuple[float | str, int]] = deque()
        self._length = 0
        self._log = (folder / "log").open("a+b", buffering=0)
        self._log.seek(0)
        for line in self._log.read().splitlines(keepends=True):
            if line.endswith(b"\n"):  # A kill can tear the last one.
                self._past.append((json.loads(line), len(line)))
        self._replaying = True

    def now(self, machine: float) -> float:
        if self._has_past and isinstance(reading := self._past[0][0], float):
            self._length += self._past.popleft()[1]
            self.shift = reading - machine
            return reading
        self._write(reading := float(machine + self.shift))
        return reading

    def enter(self, key: str) -> None:
        self.used.add(key)
        if self._has_past and self._past[0][0] == key:
            self._length += self._past.popleft()[1]
        else:
            self._write(key)

    def _write(self, event: float | str) -> None:
        if self.steps:
            return
        if self._replaying:
            self._replaying = False
            self._log.truncate(self._length)
        self._log.write(json.dumps(event).encode() + b"\n")

    @property
    def _has_past(self) -> bool:
        return self._replaying and bool(self._past) and not self.steps

    def read(self, name: str) -> Any:
        import torch

        return torch.load(self.folder / name, weights_only=True, map_location="cpu")

    def write(self, name: str, value: Any) -> None:
        import torch

        partial = self.folder / "writing"
        try:
            with partial.open("wb") as stream:
                torch.save(value, stream)
            partial.replace(self.folder / name)
        except RuntimeError as error:  # PyTorch wraps a full disk in an error of its own.
            raise error.__context__ or error from None
        finally:
            partial.unlink(missing_ok=True)


_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


@contextmanager
def keeping(home: Path, inputs: str, seconds: float | None) -> Iterator[None]:
    """Keep work in `home`. `inputs` is a digest of what all of it depends on: the images."""
    folder = home / digest(FORMAT, inputs)
    if folder.exists():
        progress.say(f"Resuming: work in {home} that still applies is not done again.")
    folder.mkdir(parents=True, exist_ok=True)
    journal = Journal(folder, seconds)
    token = _journal.set(journal)
    try:
        yield
    finally:
        _journal.reset(token)
        journal._log.close()
    for entry in folder.iterdir():
        if entry.stem not in journal.used:
            entry.unlink()
    for other in set(home.glob("*/")) - {folder}:
        shutil.rmtree(other)


def now(machine: float) -> float:
    """The run's time, given the machine's."""
    journal = _journal.get()
    return journal.now(machine) if journal else machine


def file(key: str) -> Path:
    """What the step with this key wrote as it went."""
    journal = _journal.get()
    assert journal
    return journal.folder / f"{key}.data"


@dataclass
class Step:
    """A long step's own place in the journal."""

    journal: Journal | None
    key: str

    def __post_init__(self) -> None:
        self._begun = self._saved = time.monotonic()

    @property
    def file(self) -> Path | None:
        """For what it writes as it goes."""
        return file(self.key) if self.journal else None

    def resumed(self) -> Any:
        """What an interrupted try saved last, if anything. The time that it took is counted."""
        with suppress(FileNotFoundError):
            if self.journal:
                seconds, state = self.journal.read(f"{self.key}.partial")
                self.journal.shift += seconds
                self._begun -= seconds
                return state
        return None

    @cached_property
    def parts(self) -> dict[str, Any]:
        return self.resumed() or {}

    def save_if_due(self, state: Callable[[], Any]) -> None:
        if self.journal and time.monotonic() - self._saved >= SAVING_SECONDS:
            self.journal.write(f"{self.key}.partial", (time.monotonic() - self._begun, state()))
            self._saved = time.monotonic()


def kept(
    name: str, inputs: Callable[[], list[Any]], work: Callable[[Step], Result], timed: bool = False
) -> Result:
    """The result of `work`, from the journal if it has run on these inputs.

    A result is made of tensors, bytes and plain containers. A `timed` one depends on `--time`.
    """
    if not (journal := _journal.get()):
        return work(Step(None, name))
    key = f"{name}-{digest(*inputs(), journal.seconds if timed else None)}"
    journal.enter(key)
    if (journal.folder / key).exists():
        result, notes = journal.read(key)
        for note in notes:
            progress.note(note)
        return result
    earlier = len(progress.notes())
    journal.steps.append(step := Step(journal, key))
    try:
        result = work(step)
    finally:
        journal.steps.pop()
    journal.write(key, (result, progress.notes()[earlier:]))
    (journal.folder / f"{key}.partial").unlink(missing_ok=True)
    return result


def part(name: str, work: Callable[[], Result]) -> Result:
    """A piece of the step in progress, which a try that resumes that step need not do again."""
    if not ((journal := _journal.get()) and journal.steps):
        return work()
    step = journal.steps[-1]
    if name not in step.parts:
        step.parts[name] = work()
        step.save_if_due(lambda: step.parts)
    return step.parts[name]
