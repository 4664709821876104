import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import compress
from compress import InputError

needs_gpu = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize(("device", "message"), [("cuda", "finds 0 cuda"), ("tpu", "device:")])
def test_a_device_that_is_not_there_is_refused(teacher_folder, photos, tmp_path, device, message):
    with pytest.raises(InputError, match=message):
        compress.run("kd", teacher=str(teacher_folder), data=photos, out=tmp_path, device=device)


@needs_gpu
@pytest.mark.parametrize(
    "settings",
    [
        ["kd", "--set", "distill.steps=150"],
        ["sp", "--set", "distill.steps=150", "--set", "distill.views=0"],
        ["bckd", "--set", "distill.steps=150", "--set", "shrink={width: 0.5, fold_norms: true}"],
        ["prune", "--max-drop", "15", "--time", "45s"],
    ],
)
def test_a_gpu_is_used_unasked_and_leaves_a_model_for_any_cpu(
    teacher_folder, photos, tmp_path, settings
):
    given = ["--teacher", teacher_folder, "--data", photos, "--out", tmp_path, "--json"]
    visible = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-m", "compress", "run", *settings, *given]
    done = subprocess.run(command, env=visible, capture_output=True, text=True)
    assert done.returncode == 0 and "Training on cuda" in done.stderr, done.stderr
    assert not torch.cuda.is_available()
    top1 = json.loads(done.stdout)["stages"][-1]["top1"]
    assert compress.evaluate(tmp_path, photos).top1 == top1 > 85
