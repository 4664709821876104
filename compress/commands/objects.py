"""Modules and data sets given in Python, for which a recipe holds only names."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

MODELS = "teacher", "student", "assistant", "model"


@dataclass
class Objects:
    """The modules and the data set that a caller passed, under the names that a recipe uses."""

    modules: dict[str, nn.Module] = field(default_factory=dict)
    data: Any = None

    def named(self, options: dict[str, Any]) -> dict[str, Any]:
        """Store each object among the options, and return the options with names in their place."""
        options = dict(options)
        for key in options.keys() & MODELS:
            given = options[key]
            if isinstance(given, list | tuple):
                options[key] = [self._name(f"{key}{at}", each) for at, each in enumerate(given)]
            else:
                options[key] = self._name(key, given)
        if not isinstance(options.get("data"), str | Path | None):
            self.data, options["data"] = options["data"], "python:data"
        return options

    def source(self, named: Path) -> Any:
        """Return the caller's data set if there is one, or else the path in the recipe."""
        return named if self.data is None else self.data

    def _name(self, name: str, model: Any) -> Any:
        if not isinstance(model, nn.Module):
            return str(model) if isinstance(model, Path) else model
        self.modules[name] = model
        return f"python:{name}"
