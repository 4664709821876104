from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import compress
from compress.cli.options import Json, Settings, flags_for, with_settings
from compress.cli.output import BUDGET_MISSED, run_and_print
from compress.recipe import Recipe

if TYPE_CHECKING:
    from compress.report.schema import Report


@flags_for(Recipe)
def run(
    recipe: Annotated[
        str | None,
        typer.Argument(help="auto (the default), prune, kd, sp, bckd, quantize or a YAML file."),
    ] = None,
    *,
    settings: Settings = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Compress a teacher into one ONNX file. Flags override the recipe."""
    from compress.pipeline.preflight import check_job
    from compress.pipeline.recipes import load_recipe

    options = with_settings(options, settings)
    check_job(load_recipe(recipe, options))
    report_on(lambda: compress.run(recipe, **options), json)


def report_on(work: Callable[[], "Report"], as_json: bool) -> None:
    from compress.report.terminal import print_report

    try:
        report = run_and_print(work, print_report, as_json)
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes.", err=True)
        raise
    if not report.within_budget:
        raise typer.Exit(BUDGET_MISSED)
