"""Validating options against their schema, and explaining all mistakes in one message."""

import re
import reprlib
from collections.abc import Mapping
from itertools import filterfalse
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from compress.config.fields import Options
from compress.errors import InputError, did_you_mean, shortened

Schema = TypeVar("Schema", bound=Options)
MAX_PROBLEMS = 20


def validate(schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    """Return `values` as an instance of `schema`. Raise InputError that lists the mistakes."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = [f"  {_explain(schema, each)}" for each in error.errors()[:MAX_PROBLEMS]]
        if (more := error.error_count() - MAX_PROBLEMS) > 0:
            problems.append(f"  and {more:,} more.")
        raise InputError("\n".join(["These options need correcting:", *problems])) from None


def _explain(schema: type[Options], problem: ErrorDetails) -> str:
    """Turn one pydantic error into a sentence that starts with the option's dotted key."""
    path = [shortened(part, 60) for part in problem["loc"]]
    key = ".".join(path)
    if len(path) == 2 and path[1] == "0":  # A list may be given as one bare value.
        key = path[0]
    if problem["type"] == "missing":
        advice = f" Pass --{key}, or set it in the recipe." if len(path) == 1 else ""
        return f"{key}: missing.{advice}"
    if problem["type"] == "extra_forbidden":
        for section in filterfalse(str.isdigit, path[:-1]):  # Digits are positions in a list.
            kind: Any = schema.model_fields[section].annotation
            schema = (get_args(kind) or [kind])[0]
        return f"{key}: no such option.{did_you_mean(path[-1], schema.model_fields)}"
    reason = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], Mapping):
        return f"{key}: {reason}." if key else f"{reason}."
    return f"{key}: {reason} (got {_quoted(problem['input'])})."


def _quoted(value: Any) -> str:
    """Return a short form of the value for a message. A number is shown without quotes."""
    if not isinstance(value, str):
        return reprlib.repr(value)
    text = shortened(value, 80)
    return text if re.fullmatch(r"-?[\d.]+", text) else repr(text)
