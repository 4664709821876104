"""Reading and writing recipe files, and laying options over them."""

import json
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from compress.config.checking import validate
from compress.config.recipe import Recipe
from compress.config.yaml_text import parse_yaml
from compress.errors import InputError, did_you_mean

NAMED = Path(str(resources.files("compress.pipelines")))
DEFAULT = "auto"
LENGTHS = {"steps", "epochs"}
PATHS = {"data", "weights", "student_weights", "teacher", "student", "assistant"}
PATHS |= {"class_names", "image_folder"}
MOST_BYTES = 1_000_000


def load_recipe(source: str | Path | None, overrides: Mapping[str, Any]) -> Recipe:
    """A named recipe or a YAML file, with `overrides` laid over it."""
    named = {file.stem: file for file in sorted(NAMED.glob("*.yaml"))}
    file = named.get(str(source or DEFAULT)) or Path(str(source)).expanduser()
    if not file.is_file():
        raise InputError(
            f"{source} is neither a file nor one of the recipes {', '.join(named)}."
            + did_you_mean(str(source), named)
        )
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"{file} is over 1 MB, so it is no recipe. Name a short YAML file.")
    values = parse_yaml(file.read_bytes(), str(file)) or {}
    if not isinstance(values, dict):
        raise InputError(
            f"{file} must hold lines of `key: value`, such as `teacher: timm:resnet18`."
        )
    if overrides.get("shrink"):  # The user has chosen the cut, which leaves nothing to search for.
        values.pop("search", None)
    return validate(Recipe, merge(_without_old_length(values, overrides), overrides))


def _without_old_length(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Time, steps and epochs say one thing, so an override of any replaces them all."""
    given = overrides.get("distill")
    if "time" not in overrides and not (isinstance(given, Mapping) and given.keys() & LENGTHS):
        return values
    unset = (
        {"distill": dict.fromkeys(LENGTHS)} if isinstance(values.get("distill"), Mapping) else {}
    )
    return merge(values, {"time": None, **unset})


def replayable(recipe: Recipe) -> dict[str, Any]:
    """The recipe's values with nothing that ties them to one moment or working folder."""
    dumped = recipe.model_dump(
        exclude_none=True, exclude={"out", "overwrite", "time", "tensorboard"}
    )
    # Unlike pydantic's JSON mode, `json` passes on a file name that is not valid Unicode.
    values = json.loads(json.dumps(dumped, default=str))
    for key in values.keys() & PATHS:
        given = values[key]
        values[key] = [*map(_absolute, given)] if isinstance(given, list) else _absolute(given)
    return {key: values[key] for key in ("format", "teacher")} | values


def _absolute(name: str) -> str:
    path, colon, factory = name.partition(".py:")
    local = Path(path + colon[:-1]).expanduser()
    return f"{local.resolve()}{colon[-1:]}{factory}" if local.exists() else name


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            value = merge(merged[key], value)
        merged[key] = value
    return merged
