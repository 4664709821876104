"""Writing results to a folder, replacing or deleting only the files that we wrote there.

A hidden manifest in the folder lists the SHA-256 of each file that we wrote.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from compress.errors import InputError, as_text, some
from compress.runtime import progress

MARKER = ".edge-compress"
TEACHER_FILES = "model.onnx", "network.json", "weights.safetensors"
RUN_FILES = *TEACHER_FILES, "teacher.onnx", "report.html", "recipe.yaml"


@dataclass(frozen=True)
class Output:
    """One kind of output folder."""

    record: str  # the file that marks a finished result
    record_keys: frozenset[str]  # by which that file is recognised when there is no manifest
    files: tuple[str, ...]  # the other files, as far as they are known before the work
    manifest: str = MARKER


RUN = Output(
    "report.json",
    frozenset({"format", "notes", "seconds"}),
    (*RUN_FILES, "disagreements.html", "trials.json", "trials.safetensors"),
)
BUNDLE = Output("bundle.json", frozenset({"format", "files", "oldest_runtime"}), ())
BENCH = Output(
    "bench.json",
    frozenset({"format", "conditions", "models"}),
    ("bench.csv", "bench.html"),
    manifest=".edge-compress-bench",  # Its files may lie beside a run's, or beside the user's.
)


class Manifest(BaseModel):
    """The hashes of the files that we wrote to a folder."""

    format: Literal[1] = 1
    # While a result is being replaced, a file may have either the old hash or the new one.
    sha256: dict[str, list[str]] = {}

    def matches(self, file: Path) -> bool:
        """Return whether the file is exactly as we wrote it."""
        return file.name in self.sha256 and _sha256(file) in self.sha256[file.name]


def require_free(folder: Path, overwrite: bool, output: Output = RUN) -> None:
    """Raise InputError unless the folder is new, empty, or one of ours that may be written."""
    other = BUNDLE if output is RUN else RUN
    is_ours = (folder / MARKER).exists() and not (folder / other.record).exists()
    if folder.exists() and not is_ours and (folder.is_file() or any(folder.iterdir())):
        raise InputError(
            f"{folder} holds files that this command did not write. Choose another --out."
        )
    require_replaceable(folder, output, output.files, even_if_changed=overwrite)
    if (folder / output.record).exists() and not overwrite:
        raise InputError(
            f"{folder} holds a finished result. Choose another --out, or pass --overwrite."
        )


def require_replaceable(
    folder: Path, output: Output, names: Iterable[str], even_if_changed: bool = False
) -> None:
    """Raise InputError if a file of the user's has the name of one of our results."""
    manifest = _manifest(folder, output)
    in_the_way = [
        name
        for name in sorted({*names, output.record})
        if os.path.lexists(folder / name)
        and not (name in manifest.sha256 if even_if_changed else manifest.matches(folder / name))
    ]
    if in_the_way:
        raise InputError(
            f"{folder} holds {some(in_the_way)}, which this command did not write, or which "
            "changed since. Move that away, or choose another --out."
        )


def own(folder: Path, overwrite: bool, output: Output = RUN) -> None:
    """Create the folder and mark it as ours. Raise InputError if it is not free."""
    require_free(folder, overwrite, output)
    create(folder, output)


def create(folder: Path, output: Output) -> None:
    """Create the folder with an empty manifest. Raise InputError if it cannot be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / output.manifest).touch()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from error


def write_results(folder: Path, files: Mapping[str, bytes], output: Output = RUN) -> None:
    """Replace the folder's earlier result, once all of the new one is on disk.

    A file in the way that is not as we wrote it is renamed. The record, such as report.json, is
    deleted first and written last, so that a folder that has one is complete. During the swap, the
    manifest lists the hashes of both results, so that a crash leaves every file known as ours.
    """
    earlier = _manifest(folder, output)
    new = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
    staged = {name: _staged(folder / name, content) for name, content in files.items()}
    both = {name: earlier.sha256.get(name, []) + hashes for name, hashes in new.items()}
    _save(folder / output.manifest, earlier.sha256 | both)
    _remove_unchanged(folder, earlier, output)
    for name in sorted(files, key=lambda name: name == output.record):
        if os.path.lexists(folder / name):
            _set_aside(folder / name)
        staged[name].replace(folder / name)
    _save(folder / output.manifest, new)


def remove_results(folder: Path, output: Output) -> bool:
    """Delete the files that are as we wrote them, and return whether there were any."""
    if not (folder / output.manifest).is_file():
        return False
    manifest = _manifest(folder, output)
    _save(folder / output.manifest, manifest.sha256)
    removed = _remove_unchanged(folder, manifest, output)
    if not folder.is_symlink() and [*folder.iterdir()] == [folder / output.manifest]:
        (folder / output.manifest).unlink()
        folder.rmdir()
    return removed


def _manifest(folder: Path, output: Output) -> Manifest:
    """Return the folder's manifest, or an empty one if nothing there is known to be ours.

    Version 0.1 wrote no manifest, so for its folders one is rebuilt from the record.
    """
    with suppress(OSError, ValueError):
        return Manifest.model_validate_json((folder / output.manifest).read_bytes())
    with suppress(OSError, ValueError):
        record = json.loads((folder / output.record).read_bytes())
        if isinstance(record, dict) and output.record_keys <= record.keys():
            names = record.get("files", output.files)
            if output is RUN:
                names = RUN_FILES if "stages" in record else TEACHER_FILES
            files = (file for file in folder.iterdir() if file.name in (*names, output.record))
            hashes = {file.name: [_sha256(file)] for file in files if _is_plain(file)}
            return Manifest(sha256=hashes)
    return Manifest()


def _remove_unchanged(folder: Path, manifest: Manifest, output: Output) -> bool:
    """Delete the files that match the manifest, record first. Return whether there were any."""
    ours = [file for file in folder.iterdir() if manifest.matches(file)]
    for file in sorted(ours, key=lambda file: file.name != output.record):
        file.unlink()
    return bool(ours)


def _set_aside(file: Path) -> None:
    """Rename a file that is in the way to a free `.bak` name, and tell the user."""
    names = (file.with_name(f"{file.name}.{number}.bak") for number in count(1))
    backup = file.rename(next(name for name in names if not os.path.lexists(name)))
    progress.announce(f"{as_text(file)} was not as we wrote it, and is kept as {backup.name}.")


def _save(manifest: Path, hashes: dict[str, list[str]]) -> None:
    _staged(manifest, Manifest(sha256=hashes).model_dump_json().encode()).replace(manifest)


def _staged(file: Path, content: bytes) -> Path:
    """Write the content to a hidden file beside `file`, and return its path for renaming."""
    (partial := file.with_name(f".{file.name}.partial")).unlink(missing_ok=True)
    partial.write_bytes(content)
    return partial


def _is_plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _sha256(file: Path) -> str:
    """Return the hash of a plain file, and an empty text for a link or a folder."""
    if not _is_plain(file):
        return ""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
