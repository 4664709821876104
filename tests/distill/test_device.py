import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import compress
from compress import InputError


@pytest.fixture
def given(teacher_folder, photos, tmp_path):
    return {"teacher": str(teacher_folder), "data": photos, "out": tmp_path}


@pytest.mark.parametrize(
    ("device", "message"), [("cuda:99", "cuda devices here"), ("tpu", "device:")]
)
def test_a_device_that_is_not_there_is_refused(given, device, message):
    with pytest.raises(InputError, match=message):
        compress.run("kd", device=device, **given)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("kd", {"distill": {"steps": 150}}),
        ("sp", {"distill": {"steps": 150, "views": 0}}),
        ("bckd", {"distill": {"steps": 150}, "shrink": {"width": 0.5, "fold_norms": True}}),
    ],
)
def test_a_student_trains_on_a_gpu(given, recipe, options):
    torch.cuda.reset_peak_memory_stats()
    report = compress.run(recipe, **options, **given)
    assert torch.cuda.max_memory_allocated() > 1e6 and report.stages[-1].top1 > 85


def torchrun(*words):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launcher, "-m", "compress", "run", *map(str, words)]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=loopback)


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
def test_two_processes_match_one_and_resume_when_one_is_killed(given, tmp_path):
    options = {"shrink": {"width": 0.5, "fold_norms": True}, "precision": "float32"}
    options["distill"] = {"steps": 30, "views": 2, "loss": {"kd": 1, "feature_maps": 1}}
    alone = compress.run("kd", **options, **given | {"out": tmp_path / "one"})

    words = tmp_path / "one" / "recipe.yaml", "--out", tmp_path / "two", "--json"
    with torchrun(*words) as launcher:
        while not list(tmp_path.glob("two/.work/*/teacher-*")) and launcher.poll() is None:
            time.sleep(0.01)
        workers = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        os.kill(int(workers[-1]), signal.SIGKILL)
    assert launcher.returncode and not (tmp_path / "two" / "model.onnx").exists()
    with torchrun(*words) as launcher:
        together = json.load(launcher.stdout)
    assert launcher.returncode == 0 and together["stages"][-1]["top1"] > 85

    one, two = (load_file(tmp_path / name / "weights.safetensors") for name in ("one", "two"))
    assert all((one[key] - two[key]).norm() < 0.02 * one[key].norm() for key in one)
    assert together["losses"]["kd"] != alone.losses["kd"]  # It saw only its half of each batch.


def test_curves_go_to_tensorboard_and_a_second_try_does_not_double_them(given, tmp_path):
    options = {"distill": {"steps": 3}, "precision": "float32", "out": tmp_path / "run"}
    for curves in (tmp_path / "first", tmp_path / "second", tmp_path / "second"):
        report = compress.run("kd", tensorboard=curves, overwrite=True, **given | options)
        events = EventAccumulator(str(curves)).Reload().Scalars("loss/kd")
        assert [event.step for event in events] == [0, 1, 2]
        assert [event.value for event in events] == pytest.approx(report.losses["kd"], abs=1e-4)
