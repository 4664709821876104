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
    teacher: str  # {data} stands for the folder of data sets
    weights: str | None = None
    teach: str | None = None  # the flags with which `teach` first fine-tunes it
    images: str | None = None  # if the folder is not named after the task
    peers: tuple[str, ...] = ()  # the configurations that can decide the comparison


V3_SMALL, V3_LARGE, V4 = "mobilenetv3_small_100", "mobilenetv3_large_100", "mobilenetv4_conv_small"
TASKS = {
    "flowers": Task(
        "timm:resnet18",
        "flowers_resnet18.safetensors",
        peers=(f"{V4}@128", f"{V3_LARGE}@96", f"{V3_SMALL}@160", "torch-pruning@0.5"),
    ),
    "imagenette": Task(
        "timm:resnet50.a1_in1k",
        peers=(f"stock:{V4}@224", f"stock:{V4}@192", f"{V3_LARGE}@160", f"{V3_SMALL}@224"),
    ),
    "flowers-convnext": Task(
        "{data}/convnext_teachers.py:flowers",
        images="flowers",
        peers=(f"{V3_LARGE}@224", "teacher@160"),
    ),
    "grocery": Task(
        "{data}/convnext_teachers.py:grocery", peers=(f"{V4}@224", f"{V3_LARGE}@128", "teacher@208")
    ),
    "cifar10": Task(
        "builtin:resnet56",
        "cifar10_resnet56.th",
        teach="--time 2m",
        peers=(f"{V4}@96", "teacher@32"),
    ),
    "elpv": Task(
        "timm:resnet18.a1_in1k",
        teach="--input-size 160 --set train.epochs=14",
        peers=(f"{V3_SMALL}@96", f"{V4}@96", "teacher@128"),
    ),
    "fashion-mnist": Task(str(DEMO_TEACHER)),
}


def images_of(name: str, data: Path) -> Path:
    return data / (TASKS[name].images or name)


def teacher_of(name: str, data: Path, results: Path) -> tuple[str, Path | None]:
    """Return the task's teacher and its weights, after any fine-tuning."""
    task = TASKS[name]
    model, weights = task.teacher.format(data=data), task.weights and data / task.weights
    if not task.teach:
        return model, weights
    flags = [*_model_flags(model, weights), "--data", str(images_of(name, data))]
    taught = results / f"{name}-teacher"
    run_once([*COMMAND, "teach", "--model", *flags, *task.teach.split()], taught)
    return str(taught), None


def task_flags(name: str, data: Path, results: Path) -> list[str]:
    """Return the teacher and data flags for `run`."""
    teacher = _model_flags(*teacher_of(name, data, results))
    return ["--teacher", *teacher, "--data", str(images_of(name, data))]


def _model_flags(model: str, weights: Path | None) -> list[str]:
    return [model, *(["--weights", str(weights)] if weights else [])]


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
