"""The seconds of each short command, on a small and a large input, from a shell and from Python.

    python benchmarks/commands.py DATA --out results/

The shell's figure includes starting Python. Python's is a second call, with the imports done.
"""

import argparse
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic

from goals import run_case
from tasks import COMMAND

import compress


def seconds(work: Callable[[], object]) -> float:
    begun = monotonic()
    work()
    return monotonic() - begun


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    (run,) = run_case("imagenette-auto", args.data, args.out, seeds=1)
    student, teacher, bundle = run / "model.onnx", run / "teacher.onnx", args.out / "bundle"
    images = args.data / "imagenette"

    def predict(files: Path) -> tuple:
        return ["predict", student, files], partial(compress.predict, student, files)

    def evaluate(split: str) -> tuple:
        words = ["eval", student, "--data", images, "--split", split]
        return words, partial(compress.evaluate, student, images, split)

    def bench(*files: Path) -> tuple:
        return ["bench", *files], partial(compress.bench, *files)

    def inspect(name: str) -> tuple:
        return ["inspect", "--teacher", name], partial(compress.inspect, name)

    cases = {
        "`predict`, 1 picture": predict(min(images.glob("test/*/*"))),
        "`predict`, 4,000 pictures": predict(images),
        "`eval`, 500 images": evaluate("val"),
        "`eval`, 2,500 images": evaluate("train"),
        "`bench`, the student": bench(student),
        "`bench`, ResNet-50 and the student": bench(teacher, student),
        "`inspect`, ResNet-18": inspect("timm:resnet18"),
        "`inspect`, ResNet-50": inspect("timm:resnet50"),
        "`export`": (
            ["export", run, "--out", bundle, "--overwrite"],
            partial(compress.export_bundle, run, bundle, overwrite=True),
        ),
    }
    print("| Command | Shell | Python |\n|---|---|---|")
    for name, (words, call) in cases.items():
        shell = partial(subprocess.run, [*COMMAND, *words], check=True, capture_output=True)
        call()
        print(f"| {name} | {seconds(shell):.2f} | {seconds(call):.2f} |", flush=True)


if __name__ == "__main__":
    main()
