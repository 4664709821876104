"""Labels alone, KD, SP, BCKD and the default mix, at equal steps, over three seeds.

    python benchmarks/methods.py DATA --out results/ [--full] [--jobs N] [--only TASK]

It takes about two hours on 2 cores. `--full` is the long schedule, for a GPU, on which `--jobs`
runs several at once. It writes methods.md. The exit status is 1 unless the default mix beats
labels alone on every task.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import yaml
from tasks import COMMAND, report_of, run_once, task_flags

from compress.config.loader import NAMED

SEEDS = 3
LOSSES = {"labels alone": {"labels": 1}} | {
    name: yaml.safe_load((NAMED / f"{recipe}.yaml").read_bytes())["distill"]["loss"]
    for name, recipe in {"KD": "kd", "SP": "sp", "BCKD": "bckd", "default mix": "auto"}.items()
}
STUDENTS = {
    "cifar10": {"student": "builtin:resnet20", "distill": {"learning_rate": 5e-3, "views": 0}},
    "flowers": {"shrink": {"resolution": 128, "macs": 0.085}, "distill": {"views": 2}},
}
SHORT = {
    "cifar10": {"train_images": 10_000, "distill": {"steps": 1500, "views": 2}},
    "flowers": {"distill": {"steps": 400}},
}
FULL = {
    "cifar10": {"distill": {"steps": 3000, "batch": 128}},
    "flowers": {"distill": {"steps": 2000, "views": 6}},
}


def top1(task: str, method: str, seed: int, flags: list[str], args: argparse.Namespace) -> float:
    """Train one student with this loss and seed, and return its top-1 on test."""
    student, length = STUDENTS[task], (FULL if args.full else SHORT)[task]
    training = student["distill"] | length["distill"] | {"loss": LOSSES[method]}
    recipe = student | length | {"distill": training, "precision": "float32", "seed": seed}
    out = args.out / f"{task}-{'full' if args.full else 'short'}-{method.split()[0]}-{seed}"
    (file := out.with_suffix(".yaml")).write_text(yaml.safe_dump(recipe))
    run_once([*COMMAND, "run", str(file), *flags], out)
    return report_of(out)["stages"][-1]["top1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=STUDENTS, default=list(STUDENTS))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    flags = {task: task_flags(task, args.data, args.out) for task in args.only}
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = {
            (task, method): [
                pool.submit(top1, task, method, seed, flags[task], args) for seed in range(SEEDS)
            ]
            for task, method in product(args.only, LOSSES)
        }
    scores = {key: [run.result() for run in each] for key, each in runs.items()}
    lines = [f"| Loss | {' | '.join(args.only)} |", "|---" * (1 + len(args.only)) + "|"]
    for method in LOSSES:
        cells = (scores[task, method] for task in args.only)
        lines.append(
            f"| {method} | {' | '.join(f'{fmean(s):.1f} ± {stdev(s):.1f}' for s in cells)} |"
        )
    (args.out / "methods.md").write_text(text := "\n".join([*lines, ""]), encoding="utf-8")
    print(text)
    gains = (fmean(scores[t, "default mix"]) - fmean(scores[t, "labels alone"]) for t in args.only)
    sys.exit(0 if min(gains) > 0 else 1)


if __name__ == "__main__":
    main()
