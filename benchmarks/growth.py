"""How memory and time grow with the data, and commands on data of ImageNet's shape.

    python benchmarks/growth.py DATA --out results/ [--only tenfold|imagenet]

`tenfold` distills for two epochs on 500 and on 5,000 links to flowers. `imagenet` teaches and then
searches on 1.3 million generated files in 1,000 classes. It exits with 1 if a target is missed.
"""

import argparse
import sys
from itertools import cycle, product
from pathlib import Path

import numpy as np
from PIL import Image
from tasks import COMMAND, report_of, run_once, task_flags

MOST_MEMORY, MOST_TIME, MOST_OVERRUN = 1.2, 11, 1.1
EPOCHS = 2
CLASSES, TRAIN, DISTINCT, VAL = 1000, 1281, 30, 50  # the last three in images a class
COLOURS = np.uint8([*product((0, 255), repeat=3), (255, 128, 0), (0, 128, 255)])


def linked(folder: Path, files: list[Path], count: int) -> None:
    folder.mkdir(parents=True)
    for number, file in zip(range(count), cycle(files)):
        (folder / f"{number}{file.suffix}").hardlink_to(file)


def tenfold(data: Path, out: Path) -> bool:
    figures = []
    for count in (100, 1000):
        if not (images := out / f"flowers-{count}").exists():
            for folder in (data / "flowers").glob("*/*/"):
                size = count if folder.parent.name == "train" else 20
                linked(images / folder.parent.name / folder.name, sorted(folder.iterdir()), size)
        command = [*COMMAND, "run", "kd", *task_flags("flowers", data, out), "--data", str(images)]
        command += ["--student=timm:mobilenetv3_small_100.lamb_in1k", "--precision=float32"]
        command += ["--set=shrink.resolution=128", f"--set=distill={{epochs: {EPOCHS}, views: 1}}"]
        cost = run_once(command, run := out / f"tenfold-{count}")
        cached, trained = (
            max(file.stat().st_mtime for file in run.glob(f".work/*/{step}-*"))
            for step in ("teacher", "training")
        )
        figures.append((cost["memory_gb"], (trained - cached) / EPOCHS))
        print("| {:,} | {:.2f} GB | {:.1f} s |".format(5 * count, *figures[-1]))
    memory, seconds = (large / small for small, large in zip(*figures, strict=True))
    print(f"Memory grows {memory:.2f}x, and an epoch {seconds:.1f}x.")
    return memory <= MOST_MEMORY and seconds <= MOST_TIME


def speckled(folder: Path, number: int, count: int, random: np.random.Generator) -> list[Path]:
    """Pictures whose specks have the colours that the bits of a class's number pick."""
    picked = number >> np.arange(len(COLOURS)) & 1
    palette = np.where(picked[:, None], COLOURS, np.uint8(128))
    folder.mkdir(parents=True)
    files = [folder / f"{at}.png" for at in range(count)]
    for file in files:
        specks = palette[random.integers(len(palette), size=(8, 8))]
        Image.fromarray(specks.repeat(4, 0).repeat(4, 1)).save(file)
    return files


def imagenet(_: Path, out: Path) -> bool:
    images, random = out / "thousand", np.random.default_rng(0)
    for number in () if images.exists() else range(CLASSES):
        name = f"kind{number:03}"
        originals = speckled(out / "originals" / name, number, DISTINCT, random)
        linked(images / "train" / name, originals, TRAIN)
        speckled(images / "val" / name, number, VAL, random)
    teacher, run, on_time = out / "thousand-teacher", out / "thousand-run", True
    for words, seconds, folder in (
        (["teach", "--model=builtin:resnet20"], 120, teacher),
        (["run", f"--teacher={teacher}"], 240, run),
    ):
        cost = run_once([*COMMAND, *words, f"--data={images}", f"--time={seconds}"], folder)
        print(
            f"| {words[0]} | {seconds} s | {cost['seconds']:.0f} s | {cost['memory_gb']:.1f} GB |"
        )
        on_time &= cost["seconds"] <= MOST_OVERRUN * seconds
    print(*report_of(run)["notes"], sep="\n")
    return on_time


def main() -> None:
    cases = {"tenfold": tenfold, "imagenet": imagenet}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    args = parser.parse_args()
    met = [cases[name](args.data, args.out) for name in args.only]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
