"""Running a verb with progress on stderr, and printing its result on stdout."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TypeVar

import typer
from pydantic_core import to_json

from compress.runtime import progress

Result = TypeVar("Result")
BUDGET_MISSED = 3


def run_and_print(
    work: Callable[[], Result], show: Callable[[Result], None], as_json: bool
) -> Result:
    """Run `work` with progress shown, print its result as text or JSON, and return it.

    Anything that a library or the user's model prints goes to stderr, to stay out of the result.
    """
    with progress.shown(), redirect_stdout(sys.stderr):
        result = work()
    if int(os.environ.get("RANK", 0)):  # Under torchrun, only rank 0 prints.
        return result
    if as_json:
        typer.echo(to_json(result, indent=2))
    else:
        show(result)
    return result
