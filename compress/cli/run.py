from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

import compress
from compress.cli.options import Json, Settings, flags_for, with_settings
from compress.cli.output import BUDGET_MISSED, run_and_print
from compress.config.data import DataOptions
from compress.config.model import ModelOptions
from compress.config.recipe import Recipe

if TYPE_CHECKING:
    from compress.report.schema import Report

EXAMPLES = """\b
Examples:
  The fastest model within 1 point of the teacher, found in 10 minutes:
    edge-compress run --teacher timm:resnet18 --weights mine.pth --data photos/

\b
  Your own architecture, pruned to run in 2 ms:
    edge-compress run prune --teacher net.py:make --weights mine.pth --data photos/ --latency 2ms
"""
RECIPE_HELP = "auto (the default), prune, kd, sp, bckd, quantize or a YAML file."
RecipeName = Annotated[str | None, typer.Argument(help=RECIPE_HELP)]
CONTINUE_HELP = "Go on from the trials of the finished search in --out, up to a longer --time."
Continue = Annotated[bool, typer.Option("--continue", help=CONTINUE_HELP)]
STUDENT_FLAGS = "student", "student_weights", "pretrained", "assistant", "protect"
GROUPS = {
    "Budgets": ["max_drop", "min_agreement", "latency", "size", "time", "continue_", "metric"],
    "Teacher": ["teacher", *ModelOptions.model_fields, "keep_classes", "trust_teacher"],
    "Data": ["data", "labels", *DataOptions.model_fields, "train_images"],
    "Student and training": [*STUDENT_FLAGS, "seed", "device"],
    "Quantization": ["precision", "integer_share", "qat_steps", "calibration_images"],
    "Measuring latency": ["target", "threads", "batch"],
    "Output": ["out", "overwrite", "input", "tensorboard", "json"],
}


class GroupedHelp(TyperCommand):
    """A command whose help lists its flags under the headings of `GROUPS`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {each.name: each.get_help_record(ctx) for each in self.get_params(ctx)}
        sections = {title: [*map(records.pop, names)] for title, names in GROUPS.items()}
        for title, rows in (sections | {"Recipe and help": [*records.values()]}).items():
            with formatter.section(title):
                formatter.write_dl(rows)


@flags_for(Recipe)
def run(
    recipe: RecipeName = None,
    *,
    continue_: Continue = False,
    settings: Settings = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Compress a teacher into one ONNX file. Flags override the recipe."""
    from compress.commands.preflight import check_job
    from compress.config.loader import load_recipe

    options = with_settings(options, settings)
    check_job(load_recipe(recipe, options | ({"overwrite": True} if continue_ else {})))
    report_on(lambda: compress.run(recipe, continue_=continue_, **options), json)


def report_on(work: Callable[[], "Report"], as_json: bool) -> None:
    """Run `work` and print its report. Exit with status 3 if the budget was missed."""
    from compress.report.terminal import print_report

    try:
        report = run_and_print(work, print_report, as_json)
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes.", err=True)
        raise
    if not report.within_budget:
        raise typer.Exit(BUDGET_MISSED)
