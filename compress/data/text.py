"""Reading the lines and cells of a text file, as spreadsheets and scripts save it."""

import csv
import json
import math
import re
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_path

from compress.data.files import has_image_suffix
from compress.errors import InputError

DELIMITERS = ",;\t| "
Cells = list[list[str]]


class Text(NamedTuple):
    """The decoded contents of a text file."""

    file: Path
    content: str
    is_unicode: bool

    def require_known_letters(self, used: str, confirmed: str = "") -> None:
        """Raise InputError if `used` may be garbled.

        Windows code pages cannot be told apart, so a letter outside ASCII is trusted only if it
        is in `confirmed`: the names of files that were found under that spelling.
        """
        if not self.is_unicode and not "".join(set(used) - set(confirmed)).isascii():
            raise _not_unicode(self.file)

    def cells(self, delimiter: str, lines: int | None = None) -> Cells:
        """Return the rows that are not blank, padded to one width."""
        source = StringIO(self.content, newline=None).readlines()[:lines]
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = list(map(_split_at_spaces, source) if delimiter == " " else reader)
        except csv.Error as error:
            where = f"{self.file}, line {reader.line_num}"
            raise InputError(f"{where}: {error}. Check its quotes.") from error
        rows = [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
        width = max(map(len, rows), default=0)
        return [row + [""] * (width - len(row)) for row in rows]

    def json(self, part: str | None = None) -> Any:
        """Parse the whole text, or one `part` of it."""
        try:
            return json.loads(self.content if part is None else part)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.file} is not valid JSON: {error}") from error


def read_text(file: Path) -> Text:
    """Read a file in UTF-8, UTF-16 or Windows-1252.

    Raise InputError if it is in none of them. Valid Unicode is always read as Unicode, however
    unlikely its words look.
    """
    matches = from_path(file, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf)
    found = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if found is None:
        raise _not_unicode(file)
    return Text(file, str(found), found.encoding != "cp1252")


def _not_unicode(file: Path) -> InputError:
    return InputError(
        f"{file} is not in UTF-8, so its letters could be misread. Open it and save as CSV UTF-8, "
        "or as UTF-8 text."
    )


def _split_at_spaces(line: str) -> list[str]:
    """Split a `path label` line. Both may hold spaces; several numbers are several columns."""
    ends = (word.end() for word in re.finditer(r'[^\s"]+', line) if has_image_suffix(word[0]))
    path = line[: next(ends, 0)]
    rest = line[len(path) :].removeprefix('"')
    if not (path and rest.strip()):
        path, rest, *_ = *line.split(maxsplit=1), "", ""
    numbers = re.fullmatch(r"[-\d.\s]+", rest)
    return [cell.strip().strip('"') for cell in (path, *(rest.split() if numbers else [rest]))]
