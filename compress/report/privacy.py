"""Removing private details from a report: paths, the names of pictures, and hosts."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compress.config.recipe import Job, Recipe
from compress.data.files import has_image_suffix
from compress.errors import as_text
from compress.report.schema import Report

SEPARATOR = re.escape(os.sep)
WITHHELD = "A note that names pictures is left out here."


def map_strings(change: Callable[[str], str], value: Any) -> Any:
    """Return JSON-like data with `change` applied to each string in it, except to keys."""
    if isinstance(value, dict):
        return {key: map_strings(change, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(change, each) for each in value]
    return change(value) if isinstance(value, str) else value


class Redactor:
    """A filter that removes private details from text, whichever part of the program wrote it.

    A path in a sentence is assumed to end at a space, unless the space is in the name of a folder
    that the job is known to use.
    """

    def __init__(self, job: Job) -> None:
        search = job.search if isinstance(job, Recipe) else None
        candidates = [*search.candidates, *search.more_candidates] if search else []
        paths = *job.sources, *candidates, job.data, job.out, Path.home(), Path.cwd()
        given = [Path(path).expanduser() for path in paths if path]
        whole = [Path(full(path)) for path in given for full in (os.path.abspath, os.path.realpath)]
        parents = {as_text(parent) for path in whole for parent in path.parents[:-1]}
        # A path that was given keeps its last part, unless something beneath it is meant.
        folders = sorted(parents | set(map(as_text, whole)), key=len, reverse=True)
        roots = "|".join([*map(re.escape, folders), "~", "[A-Za-z]:", ""])
        self._folders = re.compile(
            rf"(?<![\w.){SEPARATOR}])(?:{roots}){SEPARATOR}(?=[^\s{SEPARATOR}])"
            rf"(?:[^\s{SEPARATOR}]+{SEPARATOR}(?=\S))*"
        )
        self._in_data = as_text(job.data) + os.sep

    def text(self, text: str) -> str:
        """Return the text with each absolute path reduced to its last part, and no ssh address."""
        return self._folders.sub("", re.sub(r"ssh://\S*[^\s.,:;]", "ssh", as_text(text)))

    def note(self, note: str) -> str:
        """Return the note redacted as by `text`, and without any list of pictures in it."""
        head, _, listed = note.partition(": ")
        if _names_a_picture(head):  # Nothing tells where in a sentence a file's name begins.
            return WITHHELD
        if _names_a_picture(listed) or self._in_data in as_text(listed):
            note = f"{head}."
        return "\n".join(map(self.text, note.split("\n")))

    def shared_fields(self, out: str, notes: list[str]) -> dict[str, Any]:
        """Return the two fields that the reports of `run` and `teach` both have, redacted."""
        return {"out": Path(out).name, "notes": list(dict.fromkeys(map(self.note, notes)))}


def _names_a_picture(text: str) -> bool:
    """Return whether the text holds the name of an image file, or of a table's row."""
    suffixes = re.findall(r"\.\w+(?![\w-]|\.\w)", text)
    is_file = any(has_image_suffix(Path(f"name{suffix}")) for suffix in suffixes)
    return is_file or bool(re.search(r"\S\[\d+\]", text))


def forwardable(report: Report, redactor: Redactor) -> Report:
    """Return the report without private details, as report.html and report.json give it."""
    values = report.model_dump()
    values |= redactor.shared_fields(report.out, report.notes)
    for key in ("recipe", "candidates", "conditions"):
        values[key] = map_strings(redactor.text, values[key])
    if "classes" in report.recipe:  # A class may be named like a path.
        values["recipe"]["classes"] = report.recipe["classes"]
    for each in values["disagreements"]:
        each["file"] = None
    return Report.model_validate(values)
