from dataclasses import replace

import pytest
import timm
import torch
from support import TINY, head, network_of, tiny
from torch import nn

from compress.config.model import ModelOptions
from compress.config.stages import Shrink
from compress.networks.fold import folded
from compress.networks.loading.load import load
from compress.networks.loading.saved import network_files
from compress.shrink.stage import shrink


def trained(module, side=32):
    return replace(network_of(module, side), trained=True)


def norms(network):
    return sum(isinstance(part, nn.BatchNorm2d) for part in network.module.modules())


@pytest.mark.parametrize("build", [tiny, lambda: timm.create_model("mobilenetv3_small_050")])
def test_every_norm_goes_and_the_function_stays(build):
    network = trained(build())
    result, images = folded(network), torch.randn(4, 3, 32, 32)
    assert norms(result) == 0 < norms(network)
    assert torch.allclose(result.logits(images), network.logits(images), rtol=1e-3, atol=1e-4)


def test_a_norm_that_does_more_than_it_seems_is_kept():
    class Rectifying(nn.BatchNorm2d):
        def forward(self, x):
            return super().forward(x).relu()

    network = trained(nn.Sequential(nn.Conv2d(3, 8, 3), Rectifying(8), head(8)))
    assert folded(network) is network


def test_an_untrained_network_keeps_the_norms_that_it_needs_to_learn():
    assert norms(folded(network_of(tiny()))) == 6


def test_a_folded_and_pruned_student_loads_again(teacher, views, tmp_path):
    student, _ = shrink(teacher, views, Shrink(fold_norms=True, width=0.5, depth=0.5))
    for name, content in network_files(student).items():
        (tmp_path / name).write_bytes(content)
    again, images = load(str(tmp_path), ModelOptions()), student.example()
    assert again.architecture == TINY and norms(again) == 0
    assert torch.equal(again.logits(images), student.logits(images))
