"""Holding options to their schema, with every mistake explained at once."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from compress.errors import InputError, did_you_mean
from compress.recipe import Options

Schema = TypeVar("Schema", bound=Options)


def validate(schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = [f"  {_explain(schema, problem)}" for problem in error.errors()]
        raise InputError("\n".join(["These options need correcting:", *problems])) from None


def _explain(schema: type[Options], problem: ErrorDetails) -> str:
    path = [str(part) for part in problem["loc"]]
    key = ".".join(path)
    if problem["type"] == "missing":
        return (
            f"{key}: missing. Pass --{key}, or set it in the recipe."
            if len(path) == 1
            else f"{key}: missing."
        )
    if problem["type"] == "extra_forbidden":
        for section in path[:-1]:
            if section.isdigit():  # a position in a list
                continue
            kind: Any = schema.model_fields[section].annotation
            schema = (get_args(kind) or [kind])[0]
        return f"{key}: no such option.{did_you_mean(path[-1], schema.model_fields)}"
    reason = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], Mapping):
        return f"{key}: {reason}." if key else f"{reason}."
    return f"{key}: {reason} (got {problem['input']!r})."
