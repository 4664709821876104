"""Reading what a checkpoint's settings, or an ONNX file's metadata, state about a model."""

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import ValidationError

from compress.config.model import ModelOptions

# These are the names that training scripts give to each option, the most specific first.
NAMES = {
    "input_size": ("crop_size", "img_size", "image_size", "imgsz", "im_size", "input_size"),
    "resize": ("resize", "resize_size", "val_resize_size"),
    "interpolation": ("interpolation",),
    "channel_order": ("channel_order", "color_order", "color_space"),
    "mean": ("mean", "norm_mean", "normalize_mean", "img_mean", "image_mean", "pixel_mean"),
    "std": ("std", "norm_std", "normalize_std", "img_std", "image_std", "pixel_std"),
    "classes": (
        *("class_names", "classes", "class_to_idx", "idx_to_class", "id2label", "label_names"),
        *("labels", "names"),
    ),
}
MAX_DEPTH = 3  # Settings may lie in a section, such as `args` or `hyper_parameters`.


def stated_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model options that these settings state. Invalid values are ignored."""
    found = dict(reversed(list(_flattened(settings))))  # The first value of a repeated key wins.
    stated: dict[str, Any] = {}
    for option, names in NAMES.items():
        for name in filter(found.__contains__, names):
            with suppress(ValidationError, TypeError, ValueError):
                value = READERS.get(option, lambda value: value)(_parsed(found[name]))
                if checked := getattr(ModelOptions.model_validate({option: value}), option):
                    stated.setdefault(option, checked)
    share = _parsed(found.get("crop_pct"))
    if isinstance(share, float) and 0 < share <= 1 and "input_size" in stated:
        stated.setdefault("resize", [int(min(stated["input_size"]) / share)])
    if len(stated.get("mean", ())) != len(stated.get("std", ())):
        stated = {key: value for key, value in stated.items() if key not in ("mean", "std")}
    return stated


def _flattened(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the keys and values of each level in turn, the outermost first."""
    level = [settings]
    for _ in range(MAX_DEPTH):
        pairs = [(str(key).lower(), value) for section in level for key, value in section.items()]
        yield from ((key, value) for key, value in pairs if value is not None)
        level = [v for key, v in pairs if isinstance(v, Mapping) and key not in NAMES["classes"]]


def _parsed(value: Any) -> Any:
    """Parse a string as a Python literal if it is one, since metadata stores values as text."""
    with suppress(ValueError, SyntaxError, RecursionError):
        return ast.literal_eval(value) if isinstance(value, str) else value
    return value


def _numbers(value: Any) -> list[Any]:
    return np.ravel(value).tolist()


def _class_names(value: Any) -> list[str]:
    """Return the class names in output order, from a list or a mapping in either direction."""
    if isinstance(value, Mapping):
        by_name = all(isinstance(index, int) for index in value.values())
        pairs = [(int(v), k) if by_name else (int(k), v) for k, v in value.items()]
        value = [name for _, name in sorted(pairs)]
    if not isinstance(value, list | tuple):
        raise TypeError("The value is a count or a path, not a list of names.")
    return list(value)


READERS: dict[str, Callable[[Any], Any]] = {
    "input_size": lambda value: _numbers(value)[-2:],  # timm puts the channels first.
    "resize": _numbers,
    "mean": _numbers,
    "std": _numbers,
    "classes": _class_names,
}
