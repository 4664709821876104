"""Lay out the ELPV solar cells as class folders: `pip install elpv-dataset` first.

    python benchmarks/elpv.py DATA

A cell counts as defective if its defect probability is over one half.
"""

import sys
from pathlib import Path

import numpy as np
from elpv_dataset.utils import load_dataset
from PIL import Image

SIZES = {"test": 800, "val": 400}  # The other 1,424 are for training.


def main() -> None:
    images, probabilities, _ = load_dataset()
    splits = [name for name, size in SIZES.items() for _ in range(size)]
    splits += ["train"] * (len(images) - len(splits))
    for at, split in zip(np.random.default_rng(0).permutation(len(images)), splits, strict=True):
        label = "defective" if probabilities[at] > 0.5 else "sound"
        (folder := Path(sys.argv[1], "elpv", split, label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[at]).save(folder / f"{at:04}.png")


if __name__ == "__main__":
    main()
