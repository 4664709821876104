"""The HTML pages that `run` and `bench` write. Each is one file that works offline."""

import csv
import warnings
from collections.abc import Sequence
from io import StringIO
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from compress.data.source import Source
from compress.report import benchmark, charts, tables
from compress.report.benchmark import Benchmark
from compress.report.schema import Report


def report_page(report: Report) -> str:
    recipe_yaml = yaml.safe_dump(report.recipe, sort_keys=False, allow_unicode=True)
    return _render("report", report=report, recipe_yaml=recipe_yaml)


def disagreements_page(report: Report, pictures: Sequence[Source]) -> str:
    """Return a page that links to the pictures of the report's disagreements, and embeds none."""
    links = [each.absolute().as_uri() if isinstance(each, Path) else None for each in pictures]
    return _render("disagreements", report=report, links=links)


def benchmark_files(result: Benchmark) -> dict[str, str]:
    """Return the contents of bench.json, bench.csv and bench.html, by file name."""
    rows = [
        each.model_dump(exclude={"conditions", "latency", "operator_ms"})
        | each.conditions.model_dump()
        | each.latency.model_dump(exclude={"ms"})
        for each in result.models
    ]
    writer = csv.DictWriter(table := StringIO(), rows[0])
    writer.writeheader()
    writer.writerows({key: _escape_formula(value) for key, value in row.items()} for row in rows)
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
        template = environment.get_template(f"{name}.html.jinja")
        return template.render(tables=tables, charts=charts, **values)


def _escape_formula(value: Any) -> Any:
    """Return a CSV cell, with a quote in front if a spreadsheet would run it as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
