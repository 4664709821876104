"""The `edge-compress` command. Each verb has a file, which parses, calls the library and prints."""

import errno
import sys
from importlib import metadata
from typing import Annotated

import typer

from compress.cli import bench, demo, evaluate, export, inspect, pick, predict, run, teach
from compress.errors import InputError, StageError, as_text

app = typer.Typer(
    help="Prune, distill, quantize and export an image classifier, and measure what it gained.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command(cls=run.GroupedHelp, epilog=run.EXAMPLES)(run.run)
for verb in pick.pick, demo.demo, teach.teach, predict.predict, inspect.inspect, bench.bench:
    app.command()(verb)
app.command()(export.export)
app.command("eval")(evaluate.evaluate)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(metadata.version("edge-compress"))
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Declare the options that come before the verb."""


def main() -> None:
    """Run the command. Exit with status 2 for bad input, and 1 for a stage that failed."""
    try:
        app()
    except (InputError, OSError, StageError) as error:
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = ". Make room, and the same command resumes." * is_full
        for line in f"Error: {error}{advice}".split("\n"):
            typer.echo(as_text(line), err=True)
        sys.exit(1 if isinstance(error, StageError) else 2)
