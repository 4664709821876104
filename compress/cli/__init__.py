"""The `edge-compress` command: one file a verb, which parses, calls the library and prints."""

import sys

import typer

from compress.cli import bench, demo, evaluate, inspect, predict, run, teach
from compress.errors import InputError, StageError

app = typer.Typer(
    help="Prune, distill, quantize and export an image classifier, and measure what it gained.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for verb in (run.run, demo.demo, teach.teach, predict.predict, inspect.inspect, bench.bench):
    app.command()(verb)
app.command("eval")(evaluate.evaluate)


def main() -> None:
    try:
        app()
    except (InputError, OSError, StageError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1 if isinstance(error, StageError) else 2)
