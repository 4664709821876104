"""Listing a Parquet file in the Hugging Face layout: a column of images, and one of labels."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from compress.data.manifest import LABEL_HEADS
from compress.data.source import Spool
from compress.data.splits import UNLABELLED, Row
from compress.errors import InputError, some


def parquet_rows(file: Path, spool: Spool) -> tuple[Iterator[Row], list[str]]:
    """Its rows, and its class names in their own order if it states them."""
    try:
        table = parquet.ParquetFile(file)
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {file} as Parquet: {error}") from error
    schema = table.schema_arrow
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
    names = features.get(labels[0], {}).get("names", []) if labels else []

    def name(label: Any) -> str:
        if label is None or label == -1:
            return UNLABELLED
        return names[label] if isinstance(label, int) and label < len(names) else str(label)

    def rows() -> Iterator[Row]:
        batches = table.iter_batches(256, columns=[*images, *labels])
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            image = row[images[0]]
            content = image["bytes"] if isinstance(image, dict) else image
            path = image.get("path") if isinstance(image, dict) and not content else None
            source = (
                file.parent / path if path else spool.add(f"{file} row {number}", content or b"")
            )
            yield Row(source, name(row[labels[0]] if labels else None), "")

    return rows(), names


def _holds_images(kind: pa.DataType) -> bool:
    is_struct = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return is_struct or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
