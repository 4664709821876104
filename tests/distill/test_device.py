import pytest
import torch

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
    report = compress.run(recipe, device="auto", **options, **given)
    assert torch.cuda.max_memory_allocated() > 1e6 and report.stages[-1].top1 > 85
