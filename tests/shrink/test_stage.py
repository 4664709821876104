import subprocess
import sys

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import head, network_of, tiny, unit
from torch import nn

from compress import InputError
from compress.config.stages import Shrink
from compress.networks.loading.saved import network_files
from compress.shrink.stage import shrink


@given(st.floats(0.3, 0.95), st.sampled_from([4, 8]))
def test_the_share_of_macs_is_met_with_aligned_widths(views, share, align):
    network = network_of(tiny())
    student, explicit = shrink(
        network, views, Shrink(macs=share, align=align, refit=False, images=8)
    )
    assert share - 0.25 < student.structure.macs / network.structure.macs <= share
    assert all(width % align == 0 for width in explicit.widths.values())


def test_odd_widths_are_aligned(views):
    network = network_of(nn.Sequential(unit(3, 96), unit(96, 67), unit(67, 64), head(64)))
    _, explicit = shrink(network, views, Shrink(width=0.9))
    assert list(explicit.widths.values()) == [88, 64, 56]


def test_importance_follows_the_data_and_not_the_weights(views):
    network = network_of(nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), head(16)))
    with torch.no_grad():
        network.module[0].weight[::2] *= 5
        network.module[0].bias[::2] = -1000  # The largest filters never fire.
        network.module[0].bias[1::2] = 0
    student, _ = shrink(network, views, Shrink(width=0.5))
    assert student.plans[-1].outputs["0"] == list(range(1, 16, 2))


@pytest.mark.parametrize("idle", [1, 3])
def test_the_block_that_does_nothing_goes_first(views, idle):
    network = network_of(tiny())
    with torch.no_grad():
        for tensor in network.module[idle].bn2.parameters():
            tensor.zero_()
    assert shrink(network, views, Shrink(depth=0.5))[1].drop == [str(idle)]


def test_the_refit_brings_the_student_closer_to_its_teacher(teacher, views):
    unseen = views.render(range(1000, 1100), teacher.preprocess)
    plain, refit = (
        (
            shrink(teacher, views, Shrink(width=0.5, refit=on))[0].logits(unseen)
            - teacher.logits(unseen)
        ).norm()
        for on in (False, True)
    )
    assert refit < plain / 3


def test_explicit_options_make_the_same_cut(teacher, views):
    first, explicit = shrink(teacher, views, Shrink(resolution=24, depth=0.5, macs=0.2))
    second, _ = shrink(teacher, views, explicit)
    assert first.preprocess.size == (24, 24)
    assert torch.equal(first.logits(first.example()), second.logits(first.example()))


def test_a_student_pruned_twice_reloads_in_a_new_process(teacher, views, tmp_path):
    student, _ = shrink(teacher, views, Shrink(resolution=24, depth=0.5, width=0.75))
    student, _ = shrink(student, views, Shrink(width=0.5, align=4))
    for name, content in network_files(student).items():
        (tmp_path / name).write_bytes(content)
    script = (
        "import sys; from compress.networks.loading.load import load, ModelOptions;"
        "n = load(sys.argv[1], ModelOptions()); print(*n.logits(n.example())[0].tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    expected = student.logits(student.example())[0].tolist()
    assert [float(word) for word in printed.split()] == pytest.approx(expected, abs=1e-5)


def test_a_network_of_one_size_keeps_it(views):
    network = network_of(
        nn.Sequential(nn.Conv2d(3, 8, 16, 16), nn.Flatten(), nn.Linear(128, 3)), 64
    )
    assert shrink(network, views, Shrink(resolution=0.5))[0].preprocess.size == (64, 64)
    with pytest.raises(InputError, match="does not run at 32"):
        shrink(network, views, Shrink(resolution=32))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": ["2"]}, "not a removable block"),
        ({"widths": {"1.conv": 8}}, r"Did you mean '1\.conv1'"),
        ({"widths": {"1.conv1": 17}}, "up to 16"),
        ({"end": "1.conv1"}, "cannot move up"),
    ],
)
def test_impossible_cuts_are_explained(teacher, views, options, message):
    with pytest.raises(InputError, match=message):
        shrink(teacher, views, Shrink(**options))


def test_the_head_moves_up_and_is_fitted_there(teacher, views):
    student, _ = shrink(teacher, views, Shrink(end="1"))
    assert [layer.name for layer in student.structure.layers] == [
        "0.0",
        "1.conv1",
        "1.conv2",
        "4.2",
    ]
    guesses = student.logits(student.render(views, range(len(views)))).argmax(1).numpy()
    assert (guesses == student.task.targets(views.split)).mean() > 0.9


def test_a_mobilenet_loses_its_tail_and_a_gate(views):
    network = network_of(timm.create_model("mobilenetv3_small_100", num_classes=3), 32)
    student, _ = shrink(
        network, views, Shrink(end="blocks.4.0.bn1", drop=["blocks.2.1.se"], images=16)
    )
    assert [layer.name for layer in student.structure.layers[-2:]] == [
        "blocks.4.0.conv_pw",
        "classifier",
    ]
    assert len(student.structure.gates) == 5
