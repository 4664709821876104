"""Reading Parquet files in the Hugging Face layout: a column of images, and one of labels."""

import json
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from compress.data.columns import LABEL_HEADERS, LabelTable
from compress.data.source import Item, Source
from compress.data.splits import class_name
from compress.errors import InputError, some


class ParquetReader:
    """A reader that loads labels at once, and images on demand, one row group at a time."""

    def __init__(self) -> None:
        self._group = lru_cache(1)(_row_group)

    def table(self, file: Path) -> LabelTable:
        """Read a file's labels, and return a table whose images are read on demand."""
        with _opened(file) as stored:
            schema = stored.schema_arrow
            images, others = _columns(schema, file)
            sizes = [stored.metadata.row_group(at).num_rows for at in range(stored.num_row_groups)]
            values = stored.read(others).to_pydict()
        stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = stated.get("info", {}).get("features", {})
        orders = {head: names for head in others if (names := features.get(head, {}).get("names"))}
        columns = {h: [class_name(value, orders.get(h, ())) for value in values[h]] for h in others}
        read = partial(self._picture, file, images, list(accumulate(sizes, initial=0)))
        pictures: list[Source] = [Item(str(file), index, read) for index in range(sum(sizes))]
        return LabelTable(file, pictures, columns, orders)

    def _picture(self, file: Path, column: str, starts: list[int], index: int) -> bytes:
        """Return the encoded image in row `index`. `starts` holds each row group's first row."""
        group = bisect(starts, index) - 1
        image = self._group(file, column, group)[index - starts[group]].as_py()
        if not isinstance(image, dict):
            return image or b""
        with suppress(OSError):  # The empty result is later reported as an unreadable image.
            return image["bytes"] or (file.parent / (image.get("path") or "")).read_bytes()
        return b""


@contextmanager
def _opened(file: Path) -> Iterator[parquet.ParquetFile]:
    """Open a Parquet file. Raise InputError for any Arrow error while it is open."""
    try:
        with parquet.ParquetFile(file) as table:
            yield table
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {file} as Parquet: {error}") from error


def _row_group(file: Path, column: str, group: int) -> pa.ChunkedArray:
    with _opened(file) as table:  # In batches, since one array holds at most 2 GB.
        return pa.chunked_array([each[0] for each in table.iter_batches(256, [group], [column])])


def count_pictures(file: Path) -> int:
    """Return the number of images in the file, which is 0 if it has no column of images."""
    with _opened(file) as table:
        has_images = any(_holds_images(field.type) for field in table.schema_arrow)
        return table.metadata.num_rows if has_images else 0


def _columns(schema: pa.Schema, file: Path) -> tuple[str, list[str]]:
    """Return the column of images, and the columns that hold one plain value in each row."""
    images = [field.name for field in schema if _holds_images(field.type)]
    others = [f.name for f in schema if f.name not in images and not pa.types.is_nested(f.type)]
    labels = {name for name in schema.names if name.lower() in LABEL_HEADERS}
    if len(images) != 1 or (labels and labels.isdisjoint(others)):
        raise InputError(
            f"{file} has the columns {some(schema.names)}. It needs exactly one column of images, "
            "and at most one class for each."
        )
    return images[0], others


def _holds_images(kind: pa.DataType) -> bool:
    is_struct = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return is_struct or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
