"""The errors that a user sees as a message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Something the user gave cannot be used. The message names the cause and the cure."""


class DownloadError(InputError):
    """Published weights cannot be fetched."""


class TargetError(InputError):
    """The device that latency is measured on cannot be used."""


class StageError(Exception):
    """A stage gave a result that must not be shipped."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    matches = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def as_text(name: object) -> str:
    """A file's name need not be valid Unicode, which JSON and pages must be."""
    return str(name).encode(errors="backslashreplace").decode()


def some(items: Iterable[object], limit: int = 5) -> str:
    """A list short enough for a message."""
    names = [as_text(item) for item in items]
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
