"""Draw the demo's sample from Debian's `dataset-fashion-mnist`. See the model card."""

import gzip
from pathlib import Path

import numpy as np

SOURCE = Path("/usr/share/datasets/fashion-mnist")
CLASSES = [
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle boot"),
]
# Each split: the official part that it comes from, and which of each class's images it takes.
SPLITS = {
    "train": ("train", slice(1000)),
    "val": ("train", slice(1000, 1100)),
    "test": ("t10k", slice(300)),
}


def read(name: str, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header)


def main() -> None:
    images, folders = [], []
    for split, (part, taken) in SPLITS.items():
        pixels = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read(f"{part}-labels-idx1-ubyte.gz", 8)
        for label, name in enumerate(CLASSES):
            images.append(pixels[labels == label][taken])
            folders += [f"{split}/{name}"] * len(images[-1])
    np.savez_compressed(
        Path(__file__).with_name("sample.npz"), images=np.concatenate(images), folders=folders
    )


if __name__ == "__main__":
    main()
