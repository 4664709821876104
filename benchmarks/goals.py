"""Run the product as a user would, and compare each result with its target.

    python benchmarks/goals.py DATA --out results/ [--only CASE ...] [--seeds N]

docs/benchmarks.md says what DATA holds. The exit status is 1 if a target is missed.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from tasks import COMMAND, report_of, run_once, task_flags


class Case(NamedTuple):
    command: str
    task: str | None
    at_least: dict[str, float]
    at_most: dict[str, float]
    repeated: bool = False  # with each seed


SEEDS = 3
SEARCH_LIMITS = {"drop": 1, "seconds": 630, "memory_gb": 6}
CASES = {
    "demo": Case("demo", None, {"speedup": 4}, {"drop": 1.5, "seconds": 180}),
    "flowers-prune": Case(
        "run prune",
        "flowers",
        {"speedup": 10, "smaller": 20},
        {"drop": 3, "seconds": 600, "memory_gb": 4},
    ),
    "flowers-prune-budget": Case(
        "run prune --max-drop 1", "flowers", {"speedup": 8}, SEARCH_LIMITS
    ),
    "flowers-auto": Case("run", "flowers", {"speedup": 60}, SEARCH_LIMITS, repeated=True),
    "flowers-3m": Case(
        "run --time 3m", "flowers", {"speedup": 20}, SEARCH_LIMITS | {"seconds": 189}
    ),
    "imagenette-auto": Case("run", "imagenette", {"speedup": 40}, SEARCH_LIMITS),
    "flowers-convnext-auto": Case("run", "flowers-convnext", {"speedup": 8}, SEARCH_LIMITS),
    "grocery-auto": Case("run", "grocery", {"speedup": 8}, SEARCH_LIMITS),
    "cifar10-auto": Case("run", "cifar10", {"speedup": 4}, SEARCH_LIMITS),
    "elpv-auto": Case("run", "elpv", {}, SEARCH_LIMITS),
    "fashion-mnist-auto": Case("run", "fashion-mnist", {"speedup": 4}, SEARCH_LIMITS),
}


def run_case(name: str, data: Path, results: Path, seeds: int) -> dict[Path, dict[str, float]]:
    """Run a case with each seed, and return each run's figures by its folder."""
    case, runs = CASES[name], {}
    flags = task_flags(case.task, data, results) if case.task else []
    for seed in range(seeds if case.repeated else 1):
        out = results / f"{name}-{seed}"
        cost = run_once([*COMMAND, *case.command.split(), *flags, "--seed", str(seed)], out)
        report = report_of(out)
        gains = {key: report[key] for key in ("speedup", "smaller")}
        runs[out] = {**gains, "drop": report["drop"]["points"], **cost}
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=SEEDS)
    args = parser.parse_args()

    all_met = True
    for name in args.only:
        case, runs = CASES[name], list(run_case(name, args.data, args.out, args.seeds).values())
        mean = {key: fmean(run[key] for run in runs) for key in runs[0]}
        missed = [key for key, limit in case.at_least.items() if mean[key] < limit]
        missed += [key for key, limit in case.at_most.items() if mean[key] > limit]
        figures = {key: round(value, 2) for key, value in mean.items()}
        print(json.dumps({"case": name, **figures, "missed": missed}), flush=True)
        all_met &= not missed
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
