"""The pages that `run` and `bench` write: each one file, which needs no network."""

import base64
import csv
import warnings
from collections.abc import Sequence
from io import BytesIO, StringIO
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import ImageOps

from compress.data.decode import decode
from compress.data.source import Source
from compress.report import benchmark, charts, tables
from compress.report.benchmark import Benchmark
from compress.report.schema import Report

THUMBNAIL = 160


def report_page(report: Report, recipe_yaml: str, pictures: Sequence[Source]) -> str:
    """`pictures` are those of the report's disagreements."""
    thumbnails = list(map(_thumbnail, pictures))
    return _render("report", report=report, recipe_yaml=recipe_yaml, thumbnails=thumbnails)


def benchmark_files(result: Benchmark) -> dict[str, str]:
    rows = [
        each.model_dump(exclude={"conditions", "latency", "operator_ms"})
        | each.conditions.model_dump()
        | each.latency.model_dump(exclude={"ms"})
        for each in result.models
    ]
    writer = csv.DictWriter(table := StringIO(), rows[0])
    writer.writeheader()
    writer.writerows({key: _as_text(value) for key, value in row.items()} for row in rows)
    return {
        "bench.json": result.model_dump_json(indent=2),
        "bench.csv": table.getvalue(),
        "bench.html": _render("bench", result=result, benchmark=benchmark),
    }


def _render(name: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("compress.report"), autoescape=True, undefined=StrictUndefined
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text, not ours.
        return environment.get_template(f"{name}.html.jinja").render(
            tables=tables, charts=charts, **values
        )


def _thumbnail(file: Source) -> str:
    picture = ImageOps.fit(decode(file, at_least=THUMBNAIL), (THUMBNAIL, THUMBNAIL))
    picture.save(content := BytesIO(), "JPEG", quality=80, comment="")
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
