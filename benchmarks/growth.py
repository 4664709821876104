"""How memory and time grow with the data, and commands on data of ImageNet's shape.

    python benchmarks/growth.py DATA --out results/ [--only tenfold|imagenet]

`tenfold` distills for as many steps on 500 and on 5,000 links to flowers. `imagenet` searches among
1.3 million links to imagenette, in 1,000 class folders. The exit status is 1 if a target is missed.
"""

import argparse
import sys
from itertools import cycle
from pathlib import Path

from tasks import COMMAND, run_once, task_flags
from timm.data import ImageNetInfo

MOST_MEMORY, MOST_TIME, MOST_OVERRUN = 1.2, 11, 1.1
TRAIN_IMAGES, SECONDS = 1281, 300  # ImageNet's mean for a class, and the time for the search


def linked(folder: Path, files: list[Path], count: int) -> None:
    """Fill a new folder with `count` hard links to the files, repeating them as needed."""
    folder.mkdir(parents=True)
    for number, file in zip(range(count), cycle(files)):
        (folder / f"{number}{file.suffix}").hardlink_to(file)


def tenfold(data: Path, out: Path) -> bool:
    """Return whether memory and epoch time stay within target on ten times the images."""
    figures = []
    for count, epochs in ((100, 20), (1000, 2)):
        if not (images := out / f"flowers-{count}").exists():
            for folder in (data / "flowers").glob("*/*/"):
                size = count if folder.parent.name == "train" else 20
                linked(images / folder.parent.name / folder.name, sorted(folder.iterdir()), size)
        command = [*COMMAND, "run", "kd", *task_flags("flowers", data, out), "--data", str(images)]
        command += ["--student=timm:mobilenetv3_small_100.lamb_in1k", "--precision=float32"]
        command += ["--set=shrink.resolution=128", f"--set=distill={{epochs: {epochs}, views: 1}}"]
        cost = run_once(command, run := out / f"tenfold-{count}")
        cached, trained = (
            max(file.stat().st_mtime for file in run.glob(f".work/*/{step}-*"))
            for step in ("teacher", "training")
        )
        figures.append((cost["memory_gb"], (trained - cached) / epochs))
        print("| {:,} | {:.2f} GB | {:.1f} s |".format(5 * count, *figures[-1]))
    memory, seconds = (large / small for small, large in zip(*figures, strict=True))
    print(f"Memory grows {memory:.2f}x, and an epoch {seconds:.1f}x.")
    return memory <= MOST_MEMORY and seconds <= MOST_TIME


def imagenet(data: Path, out: Path) -> bool:
    """Return whether a search on data of ImageNet's shape ends in time.

    Only ten of the classes show what they are named for, so the accuracy means nothing.
    """
    images, real = out / "thousand", data / "imagenette"
    others, flowers = sorted(real.glob("train/*/*")), iter(sorted(data.glob("flowers/*/*/*")))
    for name in () if images.exists() else ImageNetInfo().label_names():
        own = {split: sorted(real.glob(f"{split}/{name}/*")) for split in ("train", "val", "test")}
        linked(images / "train" / name, own["train"] or others, TRAIN_IMAGES)
        linked(images / "val" / name, own["val"], len(own["val"]))
        linked(images / "test" / name, files := own["test"] or [next(flowers)], len(files))
    command = [*COMMAND, "run", "--teacher=timm:resnet18", f"--data={images}", f"--time={SECONDS}"]
    cost = run_once(command, out / "thousand-run")
    print(f"It took {cost['seconds']:.0f} s of {SECONDS}, and {cost['memory_gb']:.1f} GB.")
    return cost["seconds"] <= MOST_OVERRUN * SECONDS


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
