"""Kill a run twenty times, and hold what it then writes against an unbroken run's.

    python benchmarks/kills.py DATA --out results/

The moments are spread at random over the unbroken run's length. The work that a kill loses is the
time since the run last saved. The exit status is 1 if that passes a minute, or the files differ.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from random import Random

from tasks import COMMAND, run_once, task_flags

KILLS, MOST_LOST = 20, 60
SETTINGS = ["--set=distill.steps=150", "--set=distill.views=0.7", "--precision=int8"]
SETTINGS += ["--qat-steps=20", "--device=cpu"]
SAME = "model.onnx", "teacher.onnx", "weights.safetensors", "recipe.yaml"


def saves(out: Path) -> dict[Path, float]:
    """When each kept step, or part of one, was written."""
    files = (file for file in out.glob(".work/*/*-*") if file.suffix != ".data")
    return {file: file.stat().st_mtime for file in files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    command = [*COMMAND, "run", "prune", *task_flags("flowers", args.data, args.out), *SETTINGS]
    whole, broken = args.out / "unbroken", args.out / "killed"
    length = run_once(command, whole)["seconds"]
    began = (whole / "cost.json").stat().st_mtime - length
    ends = {file.name: at - began for file, at in sorted(saves(whole).items(), key=lambda x: x[1])}

    random, losses = Random(0), []
    for moment in ((each + random.random()) * length / KILLS for each in range(KILLS)):
        # From the end of the step before that moment, wait as long as the unbroken run did.
        earlier = [name for name, at in ends.items() if at <= moment]
        wait = moment - (ends[earlier[-1]] if earlier else 0)
        started = time.time()
        with subprocess.Popen([*command, "--out", broken], stderr=subprocess.DEVNULL) as process:
            while (
                earlier
                and process.poll() is None
                and not any(broken.glob(f".work/*/{earlier[-1]}"))
            ):
                time.sleep(0.05)
            time.sleep(wait)
            process.kill()
        if (broken / "report.json").exists():
            break
        kept = saves(broken)
        losses.append(time.time() - max([started, *kept.values()]))
        pending = next(
            (name for name in ends if not any(file.name == name for file in kept)), "report"
        )
        print(
            f"Killed at {moment:.0f} s, in {pending.partition('-')[0]}: lost {losses[-1]:.0f} s",
            flush=True,
        )
    else:
        run_once(command, broken)
    differing = [
        name for name in SAME if (whole / name).read_bytes() != (broken / name).read_bytes()
    ]
    print(f"{len(losses)} kills lost at most {max(losses):.0f} s. Files that differ: {differing}")
    sys.exit(bool(differing) or max(losses) > MOST_LOST or len(losses) < KILLS)


if __name__ == "__main__":
    main()
