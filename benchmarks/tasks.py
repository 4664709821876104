"""The data sets of the benchmarks, each with its teacher, and how one run is made and timed."""

import json
import os
import subprocess
import sys
from pathlib import Path
from time import monotonic
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "compress"]
DEMO_TEACHER = Path(__file__).parents[1] / "models" / "fashion_mnist"


class Task(NamedTuple):
    teacher: str
    weights: str | None = None
    teach_time: str | None = None  # how long `teach` first fine-tunes it
    peers: tuple[str, ...] = ()  # the configurations that can decide the comparison


TASKS = {
    "flowers": Task(
        "timm:resnet18",
        "flowers_resnet18.safetensors",
        peers=("mobilenetv3_large_100@96", "mobilenetv3_small_100@160", "torch-pruning@0.5"),
    ),
    "imagenette": Task(
        "timm:resnet50.a1_in1k", peers=("mobilenetv3_large_100@160", "mobilenetv3_small_100@224")
    ),
    "cifar10": Task("builtin:resnet56", "cifar10_resnet56.th", teach_time="2m"),
    "fashion-mnist": Task(str(DEMO_TEACHER)),
}


def task_flags(name: str, data: Path, results: Path) -> list[str]:
    """Return the teacher and data flags for `run`, after any fine-tuning of the teacher."""
    task, images = TASKS[name], ["--data", str(data / name)]
    model = [task.teacher, *(["--weights", str(data / task.weights)] if task.weights else [])]
    if task.teach_time:
        taught = results / f"{name}-teacher"
        run_once([*COMMAND, "teach", "--model", *model, *images, "--time", task.teach_time], taught)
        model = [str(taught)]
    return ["--teacher", *model, *images]


def run_once(command: list[str], out: Path) -> dict[str, float]:
    """Run a command, and return its time and peak memory. A finished one is not repeated."""
    record = out / "cost.json"
    if not record.exists():
        begun = monotonic()
        process = subprocess.Popen([*command, "--out", str(out)], stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 3):
            raise SystemExit(f"Failed: {' '.join(command)}")
        cost = {"seconds": monotonic() - begun, "memory_gb": usage.ru_maxrss * 1024 / 1e9}
        record.write_text(json.dumps(cost))
    return json.loads(record.read_bytes())


def report_of(run: Path) -> dict:
    return json.loads((run / "report.json").read_bytes())
