"""The errors that a user sees as a message, with no traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# Control characters, overrides of the writing direction, and a file name's undecodable bytes.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class InputError(Exception):
    """Something the user gave cannot be used. The message names the cause and the cure."""


class DownloadError(InputError):
    """Published weights cannot be fetched."""


class TargetError(InputError):
    """The device that latency is measured on cannot be used."""


class UnusedProviderError(TargetError):
    """An execution provider leaves the whole model to the CPU."""


class StageError(Exception):
    """A stage gave a result that must not be shipped."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    matches = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def as_text(name: object) -> str:
    """Return a name with escapes for whatever would steer a terminal or is not valid Unicode."""
    return UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(name))


def shortened(value: object, limit: int = 200) -> str:
    """Return the value as text that is short enough to quote in a message."""
    text = str(value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def some(items: Iterable[object], limit: int = 5) -> str:
    """A list short enough for a message."""
    names = [as_text(shortened(item)) for item in items]
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
