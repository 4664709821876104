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
    # Whatever a library or the user's model file prints must stay out of the result.
    with progress.shown(), redirect_stdout(sys.stderr):
        result = work()
    if int(os.environ.get("RANK", 0)):  # Of the processes that torchrun starts, one speaks.
        return result
    if as_json:
        typer.echo(to_json(result, indent=2))
    else:
        show(result)
    return result
