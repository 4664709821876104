"""Listing the images of torch `Dataset`s, without the transforms of torchvision data sets."""

from collections.abc import Iterator, Mapping
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset, Subset
from torchvision.datasets import ImageFolder, VisionDataset
from torchvision.transforms.v2.functional import to_pil_image

from compress.data.columns import LABEL_HEADERS
from compress.data.decode import encoded
from compress.data.source import Item
from compress.data.splits import SPLIT_NAMES, Listing, Row, class_name
from compress.errors import InputError, some


def list_datasets(given: Any, column: str | None) -> Listing:
    """List one data set, or a mapping of them by split. `column` is the key of items' labels."""
    parts = given if isinstance(given, Mapping) else {"": given}
    if unknown := [key for key in parts if key and str(key).lower() not in SPLIT_NAMES]:
        raise InputError(f"The splits of data are train, val and test, not {some(unknown)}.")
    rows: list[Row] = []
    order: list[str] = []
    for key, dataset in parts.items():
        dataset, indices = _unwrapped(dataset)
        features = getattr(dataset, "features", {})
        stated = getattr(features.get(_label_key(features, column)), "names", None) or order
        names = getattr(dataset, "classes", None)
        order = [str(name) for name in (stated if names is None else names)]
        rows += _rows(dataset, indices, order, SPLIT_NAMES.get(key.lower(), ""), column)
    return Listing.of(rows, order, "the Dataset")


def _label_key(record: Mapping[str, Any], column: str | None) -> str | None:
    """Return the key of a record's label: `column` if given, or else a usual name for it."""
    heads = (key for head in LABEL_HEADERS for key in record if key.lower() == head)
    return column or next(heads, None)


def _unwrapped(dataset: Any) -> tuple[Any, list[int]]:
    """Return the data set inside any `Subset`s, and the indices that they select.

    A torchvision data set is copied without its transforms, since we do our own preprocessing.
    """
    if isinstance(dataset, Subset):
        inner, indices = _unwrapped(dataset.dataset)
        return inner, [indices[index] for index in dataset.indices]
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if isinstance(dataset, IterableDataset) or not indexed:
        raise InputError(
            f"data takes a path or a Dataset with a length, not {type(dataset).__name__}. "
            "For a DataLoader, pass its `dataset`."
        )
    if isinstance(dataset, VisionDataset):
        dataset = copy(dataset)
        dataset.transform = dataset.transforms = None
    return dataset, list(range(len(dataset)))


def _rows(
    dataset: Any, indices: list[int], names: list[str], split: str, column: str | None
) -> Iterator[Row]:
    """Yield a row for each index. Its image is read from the data set again when it is needed."""

    def read(listed: str, index: int) -> bytes:
        image, label = _item(dataset, index, column)
        if _name(label, names, index) != listed:
            raise InputError(
                f"Item {index} of the Dataset changes its label from one reading to the next. "
                "Pass a Dataset that does no sampling of its own."
            )
        return encoded(image)

    for index in indices:
        if isinstance(dataset, ImageFolder):
            path, label = dataset.samples[index]
            yield Row(Path(path), names[label], split)
        else:
            label = _name(_item(dataset, index, column)[1], names, index)
            yield Row(Item(split or "data", index, partial(read, label)), label, split)


def _item(dataset: Any, index: int, column: str | None) -> tuple[Image.Image, Any]:
    """Return an item's image, and its label if it has one."""
    item = dataset[index]
    if isinstance(item, Mapping):
        item = _from_record(item, column)
    image, label, *_ = (*item, None) if isinstance(item, tuple | list) else (item, None)
    return _picture(image, index), label


def _from_record(item: Mapping[str, Any], column: str | None) -> tuple[Any, Any]:
    """Return the image and the label of an item that is a mapping."""
    image = next((item[key] for key in ("image", "img", "pixel_values") if key in item), None)
    key = _label_key(item, column)
    if len(item) > 1 and key not in item:
        raise InputError(
            f"The Dataset's items hold {some(item)}. Put the class under `label`, name its key "
            "with label_column, or give the image alone if there is none."
        )
    return image, item.get(key or "")


def _name(label: Any, names: list[str], index: int) -> str:
    """Return the class name for an item's label. Raise InputError if it has several labels."""
    if label is None or isinstance(label, str):
        return class_name(label, names)
    if np.size(np.asarray(label)) != 1:
        raise InputError(f"Item {index} of the Dataset has several labels. Give one class each.")
    return class_name(int(np.asarray(label).item()), names)


def _picture(image: Any, index: int) -> Image.Image:
    """Convert an item's image to PIL. Raise InputError if it is normalised or is no image."""
    if isinstance(image, Image.Image):
        return image
    if isinstance(image, np.ndarray | torch.Tensor) and image.ndim in (2, 3):
        pixels = torch.as_tensor(image).cpu()
        if pixels.ndim == 3 and len(pixels) not in (1, 3):
            pixels = pixels.movedim(-1, 0)
        if pixels.is_floating_point() and pixels.min() >= 0 and pixels.max() <= 1:
            pixels = (255 * pixels).round().byte()
        if pixels.dtype == torch.uint8:
            return to_pil_image(pixels)
    raise InputError(
        f"Item {index} of the Dataset is no PIL image, uint8 array or float tensor in 0..1. Leave "
        "its Normalize transform out, and give those values as mean and std."
    )
