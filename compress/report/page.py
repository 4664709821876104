"""`report.html`: one file that needs no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from compress.report import tables
from compress.report.schema import Report


def render_page(report: Report, recipe_yaml: str) -> str:
    environment = Environment(
        loader=PackageLoader("compress.report", "."), autoescape=True, undefined=StrictUndefined
    )
    template = environment.get_template("page.html.jinja")
    return template.render(report=report, tables=tables, recipe_yaml=recipe_yaml)
