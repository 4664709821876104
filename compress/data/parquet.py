"""Listing Parquet files in the Hugging Face layout: a column of images, and one of labels."""

import json
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from compress.data.manifest import LABEL_HEADS
from compress.data.source import Item
from compress.data.splits import Row, class_name
from compress.errors import InputError, some


class ParquetReader:
    """Labels are read at once; pictures only when they are wanted, one row group at a time."""

    def __init__(self) -> None:
        self.order: list[str] = []  # of the classes, if a file states it
        self._group = lru_cache(1)(_row_group)

    def rows(self, file: Path) -> Iterator[Row]:
        with _opened(file) as table:
            images, labels, names = _columns(table.schema_arrow, file)
            sizes = [table.metadata.row_group(at).num_rows for at in range(table.num_row_groups)]
            values = table.read([labels])[0].to_pylist() if labels else [None] * sum(sizes)
        self.order = self.order or names
        read = partial(self._picture, file, images, list(accumulate(sizes, initial=0)))
        for index, label in enumerate(values):
            yield Row(Item(str(file), index, read), class_name(label, names), "")

    def _picture(self, file: Path, column: str, starts: list[int], index: int) -> bytes:
        group = bisect(starts, index) - 1
        image = self._group(file, column, group)[index - starts[group]].as_py()
        if not isinstance(image, dict):
            return image or b""
        with suppress(OSError):  # No bytes count as an unreadable picture.
            return image["bytes"] or (file.parent / (image.get("path") or "")).read_bytes()
        return b""


@contextmanager
def _opened(file: Path) -> Iterator[parquet.ParquetFile]:
    try:
        with parquet.ParquetFile(file) as table:
            yield table
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {file} as Parquet: {error}") from error


def _row_group(file: Path, column: str, group: int) -> pa.ChunkedArray:
    with _opened(file) as table:  # In batches, since one array holds at most 2 GB.
        return pa.chunked_array([each[0] for each in table.iter_batches(256, [group], [column])])


def _columns(schema: pa.Schema, file: Path) -> tuple[str, str | None, list[str]]:
    """That of the images, that of the labels, and the class names that it states."""
    stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = stated.get("info", {}).get("features", {})
    images = [field.name for field in schema if _holds_images(field.type)]
    labels = [name for name in schema.names if name.lower() in LABEL_HEADS] or [
        name for name, feature in features.items() if "names" in feature
    ]
    if len(images) != 1 or len(labels) > 1:
        raise InputError(
            f"{file} has the columns {some(schema.names)}. It needs one of images, and the "
            "classes in one named `label`."
        )
    label = labels[0] if labels else None
    return images[0], label, features.get(label, {}).get("names", [])


def _holds_images(kind: pa.DataType) -> bool:
    is_struct = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return is_struct or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
