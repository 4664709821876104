"""Flags that stand for a recipe's keys, made from its schema so that the two cannot drift apart."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from compress.config.fields import Listed, Options
from compress.errors import InputError

Verb = Callable[..., None]
Model = Annotated[Path, typer.Argument(help="An .onnx file that edge-compress wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, alone on stdout.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set any key, such as distill.epochs=20."),
]
NOT_FLAGS = {"format", "shrink", "distill", "rounds", "search", "train"}
FOR_EACH_TEACHER = {"teacher", "weights"}


def flags_for(schema: type[Options], *only: str) -> Callable[[Verb], Verb]:
    """Give a verb a flag for each key of `schema`. Those that were passed reach its `**options`.

    They stay text, so that the schema checks them all and lists every error at once.
    """
    keys = [key for key in only or schema.model_fields if key not in NOT_FLAGS]
    listed = {key for key in keys if Listed in schema.model_fields[key].metadata}
    repeatable = listed | (FOR_EACH_TEACHER if "teacher" in keys else set())
    keys.sort(key=lambda key: not schema.model_fields[key].is_required())

    def flag(key: str) -> Parameter:
        field = schema.model_fields[key]
        is_switch = field.annotation is bool
        plain = field.is_required() or is_switch or field.default in (None, [])
        first = field.default[0] if isinstance(field.default, list) and not plain else field.default
        text = f"{field.description}{'' if plain else f' Default: {first}.'}"
        option = typer.Option(help=text, show_default=False, metavar=None if is_switch else "VALUE")
        text_kind = list[str] if key in repeatable else str
        kind = Annotated[bool | None if is_switch else text_kind | None, option]  # type: ignore[valid-type]
        return Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=kind)

    def gathered(key: str, value: Any) -> Any:
        """Convert a repeated flag's values to what the schema takes for that key."""
        if key in listed:
            return ",".join(value)
        return value[0] if key in repeatable and len(value) == 1 else value

    def decorate(verb: Verb) -> Verb:
        @wraps(verb)
        def with_flags(**given: Any) -> None:
            passed = (key for key in given if given[key] is not None or key not in keys)
            verb(**{key: gathered(key, given[key]) for key in passed})

        own = [p for p in signature(verb).parameters.values() if p.kind is not p.VAR_KEYWORD]
        first = [p for p in own if p.kind is not p.KEYWORD_ONLY]
        parameters = [*first, *map(flag, keys), *own[len(first) :]]
        with_flags.__signature__ = signature(verb).replace(parameters=parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {p.name: p.annotation for p in parameters}
        return with_flags

    return decorate


def with_settings(options: dict[str, Any], settings: list[str] | None) -> dict[str, Any]:
    """Return the options with each `--set KEY=VALUE` merged in. A dotted key is nested."""
    from compress.config.loader import merge
    from compress.config.yaml_text import parse_value

    for setting in settings or []:
        path, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as distill.epochs=20, not {setting!r}.")
        value = parse_value(text, f"--set {path}")
        # Two levels at most are sections; what follows is a layer's name, dots and all.
        parts = path.strip().split(".", 2)
        for key in reversed(parts):
            value = {key: value}
        options = merge(options, value)
    return options
