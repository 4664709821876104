"""Run the product as a user would, and hold each result against its target.

    python benchmarks/targets.py DATA --out results/ [--only CASE ...] [--seeds 3]

docs/benchmarks.md says what DATA holds. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from time import monotonic

FLOWERS = "--teacher timm:resnet18 --weights {}/flowers_resnet18.safetensors --data {}/flowers"
IMAGENETTE = "--teacher timm:resnet50.a1_in1k --data {}/imagenette"


@dataclass(frozen=True)
class Case:
    command: str
    at_least: dict[str, float]
    at_most: dict[str, float]


SEARCH_LIMITS = {"drop": 1, "seconds": 660, "memory_gb": 6}
CASES = {
    "demo": Case("demo", {"speedup": 4}, {"drop": 1.5, "seconds": 180}),
    "flowers-prune": Case(
        f"run prune {FLOWERS}",
        {"speedup": 10, "smaller": 20},
        {"drop": 3, "seconds": 600, "memory_gb": 4},
    ),
    "flowers-prune-budget": Case(
        f"run prune --max-drop 1 {FLOWERS}", {"speedup": 8}, SEARCH_LIMITS
    ),
    "flowers-auto": Case(f"run {FLOWERS}", {"speedup": 50}, SEARCH_LIMITS),
    "imagenette-auto": Case(f"run {IMAGENETTE}", {"speedup": 40}, SEARCH_LIMITS),
}


def measure(case: Case, data: Path, out: Path, seed: int) -> dict[str, float]:
    words = [word.format(data) for word in case.command.split()]
    command = [sys.executable, "-m", "compress", *words, "--out", str(out), "--seed", str(seed)]
    begun = monotonic()
    process = subprocess.Popen(command, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise SystemExit(f"Failed: {' '.join(command)}")
    report = json.loads((out / "report.json").read_bytes())
    return {
        "speedup": report["speedup"],
        "smaller": report["smaller"],
        "drop": report["drop"]["points"],
        "seconds": monotonic() - begun,
        "memory_gb": usage.ru_maxrss * 1024 / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()

    all_met = True
    for name in args.only:
        case = CASES[name]
        runs = [
            measure(case, args.data, args.out / f"{name}-{seed}", seed)
            for seed in range(args.seeds)
        ]
        mean = {key: fmean(run[key] for run in runs) for key in runs[0]}
        missed = [key for key, limit in case.at_least.items() if mean[key] < limit]
        missed += [key for key, limit in case.at_most.items() if mean[key] > limit]
        figures = {key: round(value, 2) for key, value in mean.items()}
        print(
            json.dumps({"case": name, "seeds": args.seeds, **figures, "missed": missed}), flush=True
        )
        all_met &= not missed
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
