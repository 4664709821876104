from typing import TYPE_CHECKING, Annotated, Any

import typer

import compress
from compress.cli.options import Json, flags_for
from compress.cli.output import run_and_print
from compress.config.model import ModelOptions
from compress.config.recipe import Recipe
from compress.errors import as_text

if TYPE_CHECKING:
    from compress.commands.inspect import Inspection


Teacher = Annotated[str, typer.Option(help=Recipe.model_fields["teacher"].description)]


@flags_for(Recipe, *ModelOptions.model_fields, "pretrained")
def inspect(teacher: Teacher, *, json: Json = False, **options: Any) -> None:
    """Show where a model's time goes, and what can be pruned."""
    from compress.commands.preflight import check_inputs
    from compress.config.checking import validate

    stated = {key: options[key] for key in options.keys() & ModelOptions.model_fields}
    check_inputs(teacher, validate(ModelOptions, stated).weights)
    run_and_print(lambda: compress.inspect(teacher, **options), _show, json)


def _show(found: "Inspection") -> None:
    from compress.report.tables import Table, count, figure
    from compress.report.terminal import print_table

    def share(macs: int) -> str:
        return f"{macs / max(1, found.macs):.1%}"

    height, width = found.preprocess.size
    typer.echo(
        f"{as_text(found.architecture)}: {height}x{width} input, {found.outputs} outputs, "
        f"{count(found.parameters)} parameters, {count(found.macs)} MACs.\n"
        f"Preprocessing: {found.contract}\n"
        f"{figure(found.latency.p50)} ms on {found.conditions}."
    )
    total = sum(found.operator_ms.values()) or 1
    operators = [[name, figure(ms), f"{ms / total:.1%}"] for name, ms in found.operator_ms.items()]
    print_table(Table(["Operator", "ms, profiled", "Time"], operators))
    groups = [
        [g.name, f"no: {g.left_whole}" if g.left_whole else "yes", str(g.width), share(g.macs)]
        for g in found.groups
    ]
    headings = ["Channel group", "Prunable", "Width", "MACs touched"]
    print_table(Table(headings, groups), text_columns=2)
    blocks = [[name, share(macs)] for name, macs in found.blocks.items()]
    print_table(Table(["Removable block", "MACs"], blocks))
    typer.echo(f"shrink.end can move the head up to: {', '.join(found.ends)}")
    typer.echo(f"Stages end at: {', '.join(found.stages)}")
