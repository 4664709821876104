"""The base class of all options, and the types of their values."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WrapValidator

LARGEST = 10**9  # for a number that has no tighter bound of its own
LONGEST_NAME = 4096
QUANTITY = re.compile(r"((?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)\s*([a-z]*)")  # a number and a unit


def _quantity(example: str, **units: float) -> Callable[[Any], Any]:
    """Return a parser for a number with a unit, such as `example`.

    `units` gives each unit's factor. A bare number is in the unit whose factor is 1.
    """

    def parse(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        match = QUANTITY.fullmatch(value.lower().strip())
        if not match or match[2] not in ("", *units):
            raise ValueError(f"write a number and one of {', '.join(units)}, such as {example}")
        return float(match[1]) * units.get(match[2], 1)

    return parse


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def _listed(value: Any) -> Any:
    """Turn comma-separated text, or a single number, into a list."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def _name(value: Any, as_str: Callable[[Any], str]) -> str:
    """Validate a name that may be a file's. Unlike pydantic's `str`, it may be invalid Unicode."""
    name = value if isinstance(value, str) else as_str(value)
    if "\0" in name or len(name) > LONGEST_NAME:
        raise ValueError("no file or model can have this name")
    return name


def _location(path: Path) -> Path:
    """Validate a path and expand its `~`. Unlike `Path.expanduser`, accept a name such as ~old."""
    return Path(os.path.expanduser(_name(str(path), str)))  # noqa: PTH111


Positive = Annotated[float, Field(gt=0, le=LARGEST)]
Share = Annotated[float, Field(gt=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=LARGEST)]
Count = Annotated[int, Field(gt=0, le=LARGEST)]
Pixels = Annotated[int, Field(gt=0, le=4096)]
Sides = Annotated[list[Pixels], Field(min_length=1, max_length=2)]  # one side, or height and width
Threads = Annotated[int, Field(gt=0, le=1024)]
TimedBatch = Annotated[int, Field(gt=0, le=1024)]
Name = Annotated[str, WrapValidator(_name)]
Location = Annotated[Path, AfterValidator(_location)]
Seconds = Annotated[Positive, BeforeValidator(_quantity("10m", s=1, m=60, min=60, h=3600))]
Milliseconds = Annotated[Positive, BeforeValidator(_quantity("2ms", us=1e-3, ms=1, s=1e3))]
Megabytes = Annotated[Positive, BeforeValidator(_quantity("1MB", kb=1e-3, mb=1, gb=1e3))]
Listed = BeforeValidator(_listed)
Precision = Literal["float32", "int8-weights", "mixed", "int8"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
InputType = Literal["float", "uint8"]


class Options(BaseModel):
    """The base class of every group of options. It is immutable and refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,  # `--help` needs no validators.
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    def updated(self, **values: Any) -> Self:
        """Return a copy with these values, which are not checked."""
        return self.model_copy(update=values)


def option(default: Any, description: str, **limits: Any) -> Any:
    """Declare an option. Its description appears in `--help` and on the options page."""
    return Field(default, description=description, **limits)
