import pytest
import torch

from compress.export.graph import export
from compress.quantize.stage import choose, make_variants
from compress.targets.timing import Latency


def quantize(model, data, target):
    variants = make_variants(
        model, data.train.files, data.val, target, ["float32", "int8-weights", "int8"]
    )
    return choose(variants).form.precision, variants[-1].form.accurate


class Stopwatch:
    """A target on which int8 takes a set share of float's time."""

    def __init__(self, share):
        self.share = share

    def measure(self, models):
        return [Latency.of([1.0]), Latency.of([self.share])]


@pytest.mark.parametrize(
    ("share", "kept"), [(0.9, "int8"), (0.98, "int8-weights"), (2, "int8-weights")]
)
def test_the_fastest_wins_and_a_tie_goes_to_the_smaller(teacher_folder, data, share, kept):
    model = (teacher_folder / "model.onnx").read_bytes()
    assert quantize(model, data, Stopwatch(share)) == (kept, True)


def test_a_form_that_loses_accuracy_is_not_kept_however_fast(teacher, data):
    # The same function, but with one channel whose range leaves the others no precision.
    block = teacher.module[1]
    with torch.no_grad():
        block.bn1.weight[0] *= 1e4
        block.bn1.bias[0] *= 1e4
        block.conv2.weight[:, 0] /= 1e4
        block = teacher.module[4][2]
        block.bias += 1e4
    model = export(teacher).SerializeToString()
    kept, int8_is_accurate = quantize(model, data, Stopwatch(0.1))
    assert kept != "int8" and not int8_is_accurate
