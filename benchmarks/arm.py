"""Whether files give the same top class on Arm64 as here. Answers only: never time an emulator.

    python benchmarks/arm.py IMAGES MODEL.onnx... --python "qemu-aarch64 -L ROOT PYTHON"

That Python needs the aarch64 builds of numpy and onnxruntime, and ROOT/proc/cpuinfo must describe
an Arm CPU. The exit status is 1 unless every file agrees on 99% of the images.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from compress.data.folders import image_files
from compress.export.classifier import Classifier

THERE = """
import platform, sys, numpy, onnxruntime
assert platform.machine() in ("aarch64", "arm64")
model, given, answers = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
numpy.save(answers, [session.run(None, {"images": x[None]})[0][0] for x in numpy.load(given)])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--python", type=shlex.split, required=True)
    parser.add_argument("--count", type=int, default=200)
    args = parser.parse_args()

    files = list(image_files(args.images))
    files = files[:: max(1, len(files) // args.count)][: args.count]
    agreements = []
    for model in args.models:
        classifier = Classifier(model)
        (batch,) = classifier.feed(classifier.preprocess.read(files)).values()
        with TemporaryDirectory() as folder:
            np.save(given := Path(folder, "given.npy"), batch)
            answers = Path(folder, "answers.npy")
            subprocess.run([*args.python, "-c", THERE, model, given, answers], check=True)
            here, there = classifier.logits(files), np.load(answers)
        agreements.append(np.mean(here.argmax(1) == there.argmax(1)))
        gap = np.abs(here - there).max() / np.abs(here).max()
        print(
            f"{model}: {agreements[-1]:.1%} of {len(files)} agree; logits within {gap:.2%}",
            flush=True,
        )
    sys.exit(0 if min(agreements) >= 0.99 else 1)


if __name__ == "__main__":
    main()
