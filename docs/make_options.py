"""Write options.md from the recipe's schema: python docs/make_options.py"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic_core import to_jsonable_python

from compress.config.fields import Options
from compress.config.recipe import BenchOptions, Recipe, TeachOptions

PAGE = Path(__file__).with_name("options.md")
HEADER = "| Key | Default | Meaning |\n|---|---|---|"


def rows(schema: type[Options], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, field in schema.model_fields.items():
        kind: Any = (get_args(field.annotation) or [field.annotation])[0]
        is_section = isinstance(kind, type) and issubclass(kind, Options)
        if field.is_required():
            default = "required"
        elif field.default is None or is_section:
            default = ""
        else:
            default = f"`{json.dumps(to_jsonable_python(field.default)).strip(chr(34))}`"
        yield prefix + name, f"| `{prefix}{name}` | {default} | {field.description} |"
        if is_section and prefix != "rounds.":
            yield from rows(kind, f"{prefix}{name}.")


def page() -> str:
    run = dict(rows(Recipe))
    teach = [row for key, row in rows(TeachOptions) if row != run.get(key)]
    teach = [row for row in teach if not row.startswith("| `train.learning_rate`")]
    return "\n".join(
        [
            "# Options\n\n<!-- Written by make_options.py. -->\n",
            "These defaults apply to your own recipe files. A named recipe overrides some of them.",
            "A top-level key is also a flag (`max_drop` is `--max-drop`), and `--help` lists the",
            "flags. Set a key inside a section, such as `distill.epochs`, in a",
            "[recipe](recipes.md) or with `--set KEY=VALUE`. A number without a unit means",
            "seconds for `time`, milliseconds for `latency` and megabytes for `size`.",
            f"\n## run\n\n{HEADER}",
            *run.values(),
            "\n## teach\n\n`teach` takes the keys from `weights` to `tensorboard`, and these.\n",
            HEADER,
            *teach,
            f"\n## bench\n\n{HEADER}",
            *dict(rows(BenchOptions)).values(),
            "",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
