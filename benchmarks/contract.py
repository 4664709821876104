"""Pass teachers with no preprocessing flags, and compare them as run with them as trained.

python benchmarks/contract.py DATA --out results/
"""

import argparse
import json
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import torch
from contract_teachers import TEACHERS

import compress
from compress.networks.contract.settle import SETTLING
from compress.runtime import progress

MOST_STOPS = 2
TOLERANCE = 0.5  # points


def prepared(name, root, out):
    """Train the teacher once. Return the options that name it, and its true top-1."""
    teacher, record = TEACHERS[name], out / f"{name}.json"
    weights, exported = out / f"{name}.pt", out / f"{name}.onnx"
    if not record.exists():
        model = teacher.trained(root)
        torch.save(model.state_dict(), weights)
        if teacher.name == "onnx":
            example = torch.zeros(1, 3, teacher.size, teacher.size)
            torch.onnx.export(model, (example,), exported, external_data=False, verbose=False)
        record.write_text(json.dumps(teacher.top1(model, root / teacher.data / "test")))
    named = {"teacher": teacher.name, "weights": weights}
    options = {"teacher": str(exported)} if teacher.name == "onnx" else named
    return options | {"data": root / teacher.data}, json.loads(record.read_text())


def check(name, root, out):
    """Run one teacher, and return its row of the table."""
    teacher, (options, true_top1) = TEACHERS[name], prepared(name, root, out)
    watch, folder = Stopwatch(), out / name
    shutil.rmtree(folder, ignore_errors=True)
    try:
        with progress.watched_by(watch):
            compress.run("quantize", precision="float32", out=folder, **options)
    except compress.InputError as error:
        print(f"{name}: {error}", file=sys.stderr)
        top1, outcome = "", "stops"
    else:
        # The exported file is scored from outside the run, on the same images as the truth.
        scored = compress.evaluate(folder / "model.onnx", root / teacher.data / "test").top1
        top1, outcome = (
            f"{scored:.1f}",
            "right" if abs(scored - true_top1) <= TOLERANCE else "WRONG",
        )
    return [name, str(teacher), f"{true_top1:.1f}", top1, f"{watch.seconds:.0f}", outcome]


class Stopwatch(progress.Watcher):
    """It times the settling of the contract."""

    seconds = 0

    @contextmanager
    def task(self, title):
        begun = time.monotonic()
        try:
            yield lambda share: None
        finally:
            self.seconds += (time.monotonic() - begun) * (title == SETTLING)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=TEACHERS, default=list(TEACHERS))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    print("| Teacher | Trained on | True top-1 | As shipped | Seconds | Outcome |")
    outcomes = []
    for name in args.only:
        row = check(name, args.data, args.out)
        print(f"| {' | '.join(row)} |", flush=True)
        outcomes.append(row[-1])
    sys.exit("WRONG" in outcomes or outcomes.count("stops") > MOST_STOPS)


if __name__ == "__main__":
    main()
