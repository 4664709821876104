"""The cache that lets a run resume: results stored by a hash of their inputs, and a clock log.

A resumed run starts again from the beginning. Long steps find their results in the cache, and the
clock replays its logged readings, so every decision that depends on time comes out as before. From
the first step that differs, time continues from the last replayed reading.
"""

import hashlib
import json
import re
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from compress.errors import as_text
from compress.runtime import progress

FORMAT = 3  # Results cached in another format are computed again.
SAVING_SECONDS = 20
FINISHED_BYTES = 25 * 10**6  # what a finished run keeps, besides its last training
LASTING_BYTES = 10**8  # the largest lasting file that a finished run keeps
CHECKSUM_BYTES = 4
# Only folders and files whose names match these patterns are ever deleted.
CACHE_FOLDER = re.compile(r"[0-9a-f]{24}")
CACHE_FILE = re.compile(r"log|writing|.+-[0-9a-f]{24}(\.data|\.partial)?")
Result = TypeVar("Result")


def digest(*parts: Any) -> str:
    """Return a hash of buffers, and of anything that can be written as JSON."""
    total = hashlib.sha256()
    for part in parts:
        if not isinstance(part, bytes | memoryview):
            part = json.dumps(part, default=_plain).encode()
        total.update(hashlib.sha256(part).digest())
    return total.hexdigest()[:24]


def _plain(value: Any) -> Any:
    """Convert a value for `json.dumps`.

    Text is left to `json`, since pydantic refuses a file name that is not valid Unicode.
    """
    if isinstance(value, BaseModel):
        return value.model_dump()
    return str(value) if isinstance(value, PurePath) else to_jsonable_python(value, fallback=str)


class Cache:
    """A folder of step results, with a log of the run's clock readings and step keys."""

    def __init__(self, folder: Path, seconds: float | None, code: str, also: Path | None) -> None:
        self.folder, self.seconds, self.code = folder, seconds, code
        self.sources = [folder, *([also / folder.name] if also else [])]
        self.lasting: set[Path] = set()
        self.costs: dict[str, float] = {}  # the seconds that each step of this run took
        self.steps: list[Step] = []  # those in progress; only events between steps are logged
        self.shift = 0.0  # from the machine's clock to the run's
        self._logged_events: deque[tuple[float | str, int]] = deque()
        self._replayed_bytes = 0  # where the log is cut, once the run departs from it
        self._log = (folder / "log").open("a+b", buffering=0)
        self._log.seek(0)
        with suppress(ValueError):  # A damaged log is used up to its first bad line.
            for line in self._log.read().splitlines(keepends=True):
                if line.endswith(b"\n"):  # The last line is incomplete if the run was killed.
                    self._logged_events.append((json.loads(line), len(line)))
        self._replaying = True

    def now(self, machine: float) -> float:
        """Return the next logged reading while replaying, or else log and return the run's time."""
        if self._can_replay and isinstance(reading := self._logged_events[0][0], float):
            self._replayed_bytes += self._logged_events.popleft()[1]
            self.shift = reading - machine
            return reading
        self._write(reading := float(machine + self.shift))
        return reading

    def enter(self, key: str) -> None:
        """Log the start of a step. The replay ends if the log has a different event here."""
        if self._can_replay and self._logged_events[0][0] == key:
            self._replayed_bytes += self._logged_events.popleft()[1]
        else:
            self._write(key)

    def _write(self, event: float | str) -> None:
        """Append an event to the log, unless a step is in progress.

        The first new event ends the replay, and discards the part of the log that was not replayed.
        """
        if self.steps:
            return
        if self._replaying:
            self._replaying = False
            self._log.truncate(self._replayed_bytes)
        self._log.write(json.dumps(event).encode() + b"\n")

    @property
    def _can_replay(self) -> bool:
        """Whether a logged event is waiting to be replayed."""
        return self._replaying and bool(self._logged_events) and not self.steps

    def read(self, name: str) -> Any:
        """Return what was written under this name, or None if that is missing or damaged."""
        import torch

        files = (folder / name for folder in self.sources)
        stored = next((file.read_bytes() for file in files if file.is_file()), b"")
        content = stored[CHECKSUM_BYTES:]
        if not content or stored[:CHECKSUM_BYTES] != _checksum(content):
            return None
        return torch.load(BytesIO(content), weights_only=True, map_location="cpu")

    def write(self, name: str, value: Any) -> None:
        """Store a value under this name, atomically and with a checksum."""
        import torch

        torch.save(value, content := BytesIO())
        self.folder.mkdir(parents=True, exist_ok=True)  # The user may have deleted the cache.
        partial = self.folder / "writing"
        try:
            with partial.open("wb") as stream:
                stream.writelines([_checksum(content.getbuffer()), content.getbuffer()])
            partial.replace(self.folder / name)
        finally:
            partial.unlink(missing_ok=True)

    def worth_keeping(self) -> set[Path]:
        """Return the files that a finished run keeps, for a later one with a changed option.

        Those are the last training, any lasting file that is not too large, and then the steps that
        save the most time for their size.
        """
        trainings = [key for key in self.costs if key.startswith("training-")]
        keep = {self.folder / name for name in ("log", *trainings[-1:])}
        keep |= {f for f in self.lasting if f.exists() and f.stat().st_size <= LASTING_BYTES}
        others = [file for file in self.folder.glob("*") if file not in keep]
        sizes = {file: file.stat().st_size for file in others if file.stem in self.costs}
        room = FINISHED_BYTES
        for file in sorted(sizes, key=lambda file: sizes[file] / (self.costs[file.stem] + 1e-3)):
            if sizes[file] <= room:
                keep.add(file)
                room -= sizes[file]
        return keep


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)


_current: ContextVar[Cache | None] = ContextVar("cache", default=None)


@contextmanager
def caching(
    home: Path, inputs: str, seconds: float | None, code: str = "", also: Path | None = None
) -> Iterator[None]:
    """Cache steps under `home` while inside, and trim the cache after a success.

    Every step depends on `inputs` and `code`, which are digests of the images and of the program.
    `seconds` is `--time`. Results are `also` read from an earlier run's home.
    """
    folder = home / digest(FORMAT, inputs, code)
    if folder.exists():
        progress.say(f"Resuming: work in {as_text(home)} that still applies is not done again.")
    folder.mkdir(parents=True, exist_ok=True)
    cache = Cache(folder, seconds, code, also)
    with cache._log, progress.holding(_current, cache):
        yield
    _clean(home, cache.worth_keeping())


def _clean(home: Path, keep: set[Path]) -> None:
    """Delete the cache's files other than `keep`. Any files of the user's in `home` are left."""
    for folder in home.glob("*/"):
        is_ours = CACHE_FOLDER.fullmatch(folder.name) and (folder / "log").is_file()
        if is_ours and not folder.is_symlink():
            for file in set(folder.iterdir()) - keep:
                if CACHE_FILE.fullmatch(file.name) and file.is_file():
                    file.unlink()
            if not any(folder.iterdir()):
                folder.rmdir()


def now(machine: float) -> float:
    """Convert a reading of the machine's monotonic clock to the run's time."""
    cache = _current.get()
    return cache.now(machine) if cache else machine


def branch(name: str) -> None:
    """Log a name, so that the clock replays only an earlier run that logged the same name here."""
    if cache := _current.get():
        cache.enter(name)


def lasting_file(name: str, inputs: list[Any]) -> Path | None:
    """Return the path of a data file that outlasts a change of images, or None without a cache."""
    if not (cache := _current.get()):
        return None
    path = cache.folder / f"{name}-{digest(FORMAT, cache.code, *inputs)}.data"
    cache.folder.mkdir(parents=True, exist_ok=True)
    if not path.exists() and (earlier := next(cache.folder.parent.glob(f"*/{path.name}"), None)):
        earlier.replace(path)
    cache.lasting.add(path)
    return path


@dataclass
class Step:
    """A handle through which a running step saves and restores its partial work."""

    cache: Cache | None
    key: str

    def __post_init__(self) -> None:
        self._begun = self._saved = time.monotonic()

    @property
    def seconds(self) -> float:
        """The time that the step has taken, including interrupted attempts."""
        return time.monotonic() - self._begun

    def resumed(self, is_usable: Callable[[Any], bool] = lambda _: True) -> Any:
        """Return the state that an interrupted attempt saved last, or None if none is usable.

        The time that the attempt took is added to the run's clock.
        """
        if self.cache and (saved := self.cache.read(f"{self.key}.partial")):
            seconds, state = saved
            if is_usable(state):
                self.cache.shift += seconds
                self._begun -= seconds
                return state
        return None

    @cached_property
    def parts(self) -> dict[str, Any]:
        """The results of `part` calls so far, including those of an interrupted attempt."""
        return self.resumed() or {}

    def save_if_due(self, state: Callable[[], Any]) -> None:
        """Save the result of `state()` as a checkpoint, at most once every SAVING_SECONDS."""
        if self.cache and time.monotonic() - self._saved >= SAVING_SECONDS:
            self.cache.write(f"{self.key}.partial", (self.seconds, state()))
            self._saved = time.monotonic()


def cached(
    name: str, inputs: Callable[[], list[Any]], work: Callable[[Step], Result], timed: bool = False
) -> Result:
    """Return the result of `work`, from the cache if it has already run on these inputs.

    The result must consist of tensors, bytes and plain containers. If `timed`, `--time` counts as
    an input. Notes that `work` recorded are repeated on a cache hit.
    """
    if not (cache := _current.get()):
        return work(Step(None, name))
    key = f"{name}-{digest(*inputs(), cache.seconds if timed else None)}"
    cache.enter(key)
    if stored := cache.read(key):
        result, notes, cache.costs[key] = stored
        for note in notes:
            progress.note(note)
        return result
    earlier = len(progress.notes())
    cache.steps.append(step := Step(cache, key))
    try:
        result = work(step)
    finally:
        cache.steps.pop()
    cache.costs[key] = step.seconds
    cache.write(key, (result, progress.notes()[earlier:], cache.costs[key]))
    (cache.folder / f"{key}.partial").unlink(missing_ok=True)
    return result


def part(name: str, work: Callable[[], Result]) -> Result:
    """Return the result of `work`, cached within the running step in case that is interrupted."""
    if not ((cache := _current.get()) and cache.steps):
        return work()
    step = cache.steps[-1]
    if name not in step.parts:
        step.parts[name] = work()
        step.save_if_due(lambda: step.parts)
    return step.parts[name]
