"""Kill a run twenty times, and compare what it then writes with an unbroken run's.

    python benchmarks/kills.py DATA --out results/

Each cached step gets a kill at a random moment, and the longest get the rest. A kill loses the time
since the run last saved, or began. The exit status is 1 if that passes a minute, or files differ.
"""

import argparse
import subprocess
import sys
import time
from itertools import cycle, islice, pairwise
from pathlib import Path
from random import Random

from tasks import COMMAND, run_once, task_flags

KILLS, MOST_LOST, FIRST_STEP = 20, 60, 4  # the last two in seconds
SETTINGS = ["--set=distill.steps=150", "--set=distill.views=0.7", "--precision=int8"]
SETTINGS += ["--qat-steps=20", "--device=cpu"]
KEEP_EVERY_STEP = "from compress import cli; from compress.runtime import step_cache; "
KEEP_EVERY_STEP += "step_cache.FINISHED_BYTES = 10**12; cli.main()"
SAME = "model.onnx", "teacher.onnx", "weights.safetensors", "recipe.yaml"


def saves(out: Path) -> dict[Path, float]:
    """Return the time at which each cached step, or checkpoint of one, was written."""
    files = (file for file in out.glob(".work/*/*-*") if file.suffix != ".data")
    return {file: file.stat().st_mtime for file in files}


def kill(command: list[str], out: Path, after: str | None, seconds: float) -> float:
    """Start the run, kill it `seconds` after the step `after` ends, and return the seconds lost."""
    started = time.time()
    with subprocess.Popen([*command, "--out", out], stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"Disk:"))  # The steps begin.
        while after and not any(out.glob(f".work/*/{after}")) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(seconds)
        process.kill()
    if process.returncode >= 0:
        raise SystemExit(f"The run ended by itself, with status {process.returncode}.")
    return time.time() - max([started, *saves(out).values()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    command = [*COMMAND, "run", "prune", *task_flags("flowers", args.data, args.out), *SETTINGS]
    whole, broken = args.out / "unbroken", args.out / "killed"
    # A finished run drops its larger steps from the cache, and this needs to list them all.
    run_once([sys.executable, "-c", KEEP_EVERY_STEP, *command[len(COMMAND) :]], whole)
    files, ends = zip(*sorted(saves(whole).items(), key=lambda each: each[1]), strict=True)
    lengths = [FIRST_STEP, *(end - start for start, end in pairwise(ends))]
    longest_first = sorted(range(len(files)), key=lambda at: -lengths[at])
    steps, random, losses = sorted(islice(cycle(longest_first), KILLS)), Random(0), []
    for at in steps:
        wait = 0.9 * random.random() * lengths[at] / steps.count(at)
        losses.append(kill(command, broken, files[at - 1].name if at else None, wait))
        print(f"Killed in {files[at].name[:12]}: lost {losses[-1]:.0f} s", flush=True)
    run_once(command, broken)
    differing = [n for n in SAME if (whole / n).read_bytes() != (broken / n).read_bytes()]
    print(f"{KILLS} kills lost at most {max(losses):.0f} s. Files that differ: {differing}")
    sys.exit(bool(differing) or max(losses) > MOST_LOST)


if __name__ == "__main__":
    main()
