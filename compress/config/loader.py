"""Reading and writing recipe files, and applying overrides to them."""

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
MAX_BYTES = 1_000_000


def load_recipe(source: str | Path | None, overrides: Mapping[str, Any]) -> Recipe:
    """Load a named recipe or a YAML file, apply `overrides`, and validate the result."""
    named = {file.stem: file for file in sorted(NAMED.glob("*.yaml"))}
    file = named.get(str(source or DEFAULT)) or Path(str(source)).expanduser()
    if not file.is_file():
        raise InputError(
            f"{source} is neither a file nor one of the recipes {', '.join(named)}."
            + did_you_mean(str(source), named)
        )
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over 1 MB, too large for a recipe. Name a short YAML file.")
    values = parse_yaml(file.read_bytes(), str(file)) or {}
    if not isinstance(values, dict):
        example = "`teacher: timm:resnet18`"
        raise InputError(f"{file} must hold lines of `key: value`, such as {example}.")
    if overrides.get("shrink"):  # Explicit pruning options leave nothing to search for.
        values.pop("search", None)
    return validate(Recipe, merge(_without_old_length(values, overrides), overrides))


def _without_old_length(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Clear the recipe's time, steps and epochs if any of them is overridden.

    All three set the length of training, so they would conflict.
    """
    given = overrides.get("distill")
    if "time" not in overrides and not (isinstance(given, Mapping) and given.keys() & LENGTHS):
        return values
    if isinstance(values.get("distill"), Mapping):
        values = merge(values, {"distill": dict.fromkeys(LENGTHS)})
    return merge(values, {"time": None})


def replayable(recipe: Recipe) -> dict[str, Any]:
    """Return the recipe as plain values that repeat the run from any working folder.

    Paths are made absolute, and the output options and the time limit are left out.
    """
    per_run = {"out", "overwrite", "time", "tensorboard"}
    dumped = recipe.model_dump(exclude_none=True, exclude=per_run)
    # Unlike pydantic's JSON mode, `json` passes on a file name that is not valid Unicode.
    values = json.loads(json.dumps(dumped, default=str))
    for key in values.keys() & PATHS:
        given = values[key]
        values[key] = [*map(absolute, given)] if isinstance(given, list) else absolute(given)
    return {key: values[key] for key in ("format", "teacher")} | values


def absolute(name: str) -> str:
    """Make a local path or a `file.py:factory` absolute. Return any other name unchanged."""
    path, colon, factory = name.partition(".py:")
    local = Path(path + colon[:-1]).expanduser()
    return f"{local.resolve()}{colon[-1:]}{factory}" if local.exists() else name


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `overrides` applied. Nested mappings are merged key by key."""
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            value = merge(merged[key], value)
        merged[key] = value
    return merged
