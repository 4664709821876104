from dataclasses import replace

import pytest
import torch

from compress.config.recipe import Recipe
from compress.export.stage import export_checked
from compress.quantize.options import QuantizeOptions
from compress.quantize.stage import Quantizer
from compress.runtime import progress
from compress.runtime.clock import Clock
from compress.targets.timing import Latency


class Stopwatch:
    """A target on which integers take a set share of float's time."""

    def __init__(self, share):
        self.share = share

    def measure(self, models):
        return [Latency.of([self.share if b"QuantizeLinear" in each else 1]) for each in models]


@pytest.fixture
def quantizer(data, views, tmp_path):
    def make(network, share, **options):
        file = export_checked(network, options.get("input", "float"), data.val.files, "test")
        recipe = Recipe(teacher="", data=tmp_path, out=tmp_path, **options)
        return Quantizer(file, views, data.val, Stopwatch(share), QuantizeOptions.of(recipe))

    return make


@pytest.fixture
def fragile(teacher):
    """The same function, but its last map rides on an offset that leaves uint8 no precision."""
    with torch.no_grad():
        teacher.module[3].bn2.bias += 300
        pooled = teacher.module[:4](teacher.example()).mean((0, 2, 3))
        teacher.module[4][2].bias -= teacher.module[4][2].weight @ pooled
    return replace(teacher)


def chosen(quantizer):
    return quantizer.choose(quantizer.models()).result


@pytest.mark.parametrize(
    ("share", "kept"), [(0.9, "int8"), (0.98, "int8-weights"), (2, "int8-weights")]
)
def test_the_fastest_wins_and_a_tie_goes_to_the_smaller(quantizer, teacher, share, kept):
    assert chosen(quantizer(teacher, share)).precision == kept


def test_the_layer_that_loses_accuracy_is_left_in_float_and_no_other(quantizer, fragile):
    stage = quantizer(fragile, 0.1)
    models = stage.models()
    kept = stage.choose(models).result
    assert (kept.precision, kept.accurate, models[-1].result.accurate) == ("mixed", True, False)
    assert "4.2" in kept.float_layers and "1.conv1" not in kept.float_layers
    assert kept.operators["float"]["Gemm"] == 1


def test_forced_integers_keep_their_share_whatever_it_costs(quantizer, fragile):
    assert chosen(quantizer(fragile, 2, precision="int8")).integer_share >= 0.8
    full = chosen(quantizer(fragile, 2, precision="int8", integer_share=1))
    assert (full.integer_share, full.float_layers, full.operators["float"]) == (1, [], {})


def test_training_comes_only_after_a_miss_and_with_time_for_it(quantizer, teacher):
    stage = quantizer(teacher, 0.5, precision="int8", input="uint8")
    assert stage.fine_tuned(stage.models(), Clock()) is None
    stage = quantizer(teacher, 0.5, precision="int8", integer_share=1, max_drop=0, input="uint8")
    assert stage.fine_tuned(stage.models(), Clock(1)) is None


def test_training_is_kept_only_if_it_helps(quantizer, teacher):
    with torch.no_grad():  # An offset on the last map leaves rounding errors that training mends.
        teacher.module[3].bn2.bias += 30
        teacher.module[4][2].bias -= 30 * teacher.module[4][2].weight.sum(1)
    stage = quantizer(teacher, 0.5, precision="int8", integer_share=1, max_drop=0, input="uint8")
    (before,) = stage.models()
    after = stage.fine_tuned([before], Clock())
    assert after.result.qat_steps > 0 and after.model != before.model
    assert after.result.val_drop < before.result.val_drop

    unbeatable = replace(before, result=before.result.model_copy(update={"val_drop": 0}))
    with progress.taking_notes() as notes:
        assert stage.fine_tuned([unbeatable], Clock()) is None
    assert "did not help" in notes[0]


def test_outputs_that_are_no_logits_do_not_hide_a_loss(quantizer, fragile):
    with torch.no_grad():
        fragile.module[3].bn2.bias += 700
        fragile.module[4][2].bias -= 700 * fragile.module[4][2].weight.sum(1)
        for tensor in fragile.module[4][2].parameters():
            tensor *= 1e-4
    assert chosen(quantizer(fragile, 0.1)).val_agreement > 95
