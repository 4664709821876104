"""Handing any file to a native library that takes only UTF-8 paths."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from compress.errors import as_text


@contextmanager
def utf8_path(file: Path) -> Iterator[Path]:
    """Yield the file's path, or a temporary link to it if that path is not valid Unicode.

    ONNX Runtime and safetensors refuse a name in Latin-1, as old archives unpack them.
    """
    if as_text(file) == str(file):
        yield file
        return
    with TemporaryDirectory() as temporary:
        if as_text(file.name) == file.name:  # A link to its folder reaches the files beside it.
            (folder := Path(temporary, "folder")).symlink_to(file.parent.absolute())
            yield folder / file.name
        else:
            (link := Path(temporary, "file").with_suffix(file.suffix)).symlink_to(file.absolute())
            yield link
