"""`demo`: the whole pipeline on images and a teacher that ship in the package."""

import os
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from compress.commands.objects import Objects
from compress.commands.ownership import own
from compress.commands.run import execute
from compress.config.loader import load_recipe
from compress.report.schema import Report
from compress.runtime import progress

SHIPPED = Path(str(resources.files("compress.models"))) / "fashion_mnist"


def demo(out: str | Path = "demo", **options: Any) -> Report:
    """Unpack the sample to `out`/data and compress its teacher into `out`."""
    data = Path(out, "data")
    given = {"teacher": str(SHIPPED), **options, "data": data, "out": out}
    recipe = load_recipe(SHIPPED / "demo.yaml", given)
    own(recipe.out, recipe.overwrite)
    unpack_sample(recipe.data)
    return execute(recipe, Objects())


def unpack_sample(folder: Path) -> None:
    """Write the sample as PNG files, in a folder for each split and class. No file is replaced."""
    with np.load(SHIPPED / "sample.npz") as sample:
        images, folders = sample["images"], sample["folders"]
    for name in np.unique(folders):
        (folder / name).mkdir(parents=True, exist_ok=True)
    partial = folder / ".picture.partial"
    for index in progress.track(range(len(images)), "Unpacking Fashion-MNIST"):
        if not os.path.lexists(file := folder / folders[index] / f"{index}.png"):
            # Renamed into place, so that a kill cannot leave half a picture.
            Image.fromarray(images[index]).save(partial, "PNG", compress_level=1)
            partial.replace(file)
