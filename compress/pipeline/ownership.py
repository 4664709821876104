"""Writing to a folder without harm to what it holds."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from compress.errors import InputError

MARKER = ".edge-compress"
REPORT, BUNDLE = "report.json", "bundle.json"


def require_free(folder: Path, overwrite: bool, record: str = REPORT) -> None:
    """`record` is the file that marks a finished result."""
    is_ours = (folder / MARKER).exists() and not (
        folder / (BUNDLE if record == REPORT else REPORT)
    ).exists()
    if folder.exists() and not is_ours and (folder.is_file() or any(folder.iterdir())):
        raise InputError(
            f"{folder} holds files that this command did not write. Choose another --out."
        )
    if (folder / record).exists() and not overwrite:
        raise InputError(
            f"{folder} holds a finished result. Choose another --out, or pass --overwrite."
        )


def own(folder: Path, overwrite: bool, record: str = REPORT) -> None:
    require_free(folder, overwrite, record)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARKER).touch()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from error


def write_results(folder: Path, files: Mapping[str, bytes], earlier: Iterable[str] = ()) -> None:
    """Nothing of an earlier result goes until the new one is on disk. The last file marks it."""
    for name, content in files.items():
        (folder / f".{name}.partial").write_bytes(content)
    for name in (*reversed(list(files)), *earlier):
        (folder / name).unlink(missing_ok=True)
    for name in files:
        (folder / f".{name}.partial").replace(folder / name)
