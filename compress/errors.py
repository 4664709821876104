"""The errors that a user sees as a message, with no traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# Control characters, overrides of the writing direction, and a file name's undecodable bytes.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class InputError(Exception):
    """Something that the user gave cannot be used. The message says why, and what to do."""


class DownloadError(InputError):
    """Published weights cannot be fetched."""


class TargetError(InputError):
    """The device that latency is measured on cannot be used."""


class UnusedProviderError(TargetError):
    """An execution provider leaves the whole model to the CPU."""


class StageError(Exception):
    """A stage gave a result that must not be shipped."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest choice, or "" if none is close."""
    matches = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def as_text(name: object) -> str:
    """Return the name as text, with control characters and invalid Unicode escaped."""
    return UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(name))


def shortened(value: object, limit: int = 200) -> str:
    """Return the value as text that is short enough to quote in a message."""
    text = str(value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def some(items: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` items with commas for a message, and say how many more there are."""
    names = [as_text(shortened(item)) for item in items]
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
