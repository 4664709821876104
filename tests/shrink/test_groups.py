"""Channels that contribute nothing can be removed, and the output does not move."""

import pytest
import torch
from support import head, network_of, tiny, unit
from torch import nn
from torchvision.models import shufflenet_v2_x1_0

from compress.config.stages import Shrink
from compress.shrink.group import plan_for
from compress.shrink.groups import find_groups
from compress.shrink.stage import shrink


class Shuffle(nn.Module):
    def forward(self, x):
        return x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


class Gate(nn.Module):
    def forward(self, x):
        value, gate = x.chunk(2, dim=1)
        return value * gate.sigmoid()


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.grow = unit(16, 16)

    def forward(self, x):
        return torch.cat([x, self.grow(x)], 1)


def around(middle, width):
    return nn.Sequential(unit(3, 16), middle, unit(width, 16), head(16))


def by_name(network):
    return {group.name: group for group in find_groups(network)}


@pytest.mark.parametrize(
    ("middle", "width"),
    [
        (Shuffle(), 16),
        (Gate(), 8),
        (nn.Conv2d(16, 32, 3, groups=16), 32),
        (nn.GroupNorm(2, 16), 16),
    ],
)
def test_what_cannot_be_followed_is_left_whole(views, middle, width):
    network = network_of(around(middle, width))
    assert by_name(network)["0.0"].fixed
    student, _ = shrink(network, views, Shrink(width=0.5))
    assert (student.module[0][0].out_channels, student.module[2][0].out_channels) == (16, 8)
    assert student.logits(student.example()).isfinite().all()


def test_zero_filters_leave_a_concatenation_without_trace():
    network = network_of(around(Dense(), 32))
    dead = {"0.0": [1, 5, 6], "1.grow.0": [0, 15]}
    with torch.no_grad():
        for name, channels in dead.items():
            norm = network.module.get_submodule(f"{name[:-1]}1")
            norm.weight[channels] = norm.bias[channels] = 0
    kept = {name: torch.tensor([c for c in range(16) if c not in dead[name]]) for name in dead}
    cut = network.with_plan(plan_for(find_groups(network), kept))
    assert cut.module[2][0].in_channels == 27
    assert torch.allclose(cut.logits(cut.example()), network.logits(cut.example()), atol=1e-6)


def test_a_grouped_conv_gets_the_width_that_was_planned(views):
    module = nn.Sequential(unit(3, 64), nn.Conv2d(64, 64, 3, groups=4), nn.ReLU(), head(64))
    student, _ = shrink(network_of(module), views, Shrink(width=0.75))
    assert student.module[1].weight.shape[:2] == (48, 12)


def test_layer_norm_weights_stay_in_order(views):
    mlp = [nn.Linear(16, 192), nn.LayerNorm(192), nn.Linear(192, 64), nn.ReLU(), nn.Linear(64, 3)]
    network = network_of(nn.Sequential(unit(3, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), *mlp))
    student, _ = shrink(network, views, Shrink(width=0.375))
    assert torch.equal(student.module[4].weight, network.module[4].weight)
    assert student.module[5].out_features == 24


def test_a_frozen_teacher_is_pruned_all_the_same(views):
    network = network_of(tiny().requires_grad_(False))
    _, explicit = shrink(network, views, Shrink(width=0.5))
    assert explicit.widths == {"0.0": 8, "1.conv1": 8, "2.0": 16, "3.conv1": 16}


def test_many_groups_of_filters_go_whole_unless_a_width_names_one_side(views):
    grouped = nn.Conv2d(64, 128, 3, groups=8)
    network = network_of(nn.Sequential(unit(3, 64), grouped, nn.ReLU(), head(128)))
    network.module[3][2].weight.data[:, 16:80] = 0  # Groups 1 to 4 say nothing.
    student, cut = shrink(network, views, Shrink(width=0.5, refit=False))
    assert cut.widths == {"1.groups": 4} and student.module[1].weight.shape[:2] == (64, 8)
    assert student.logits(network.example()).allclose(network.logits(network.example()), atol=1e-6)
    student, _ = shrink(network, views, Shrink(widths={"0.0": 32}))
    assert student.module[1].weight.shape[:2] == (128, 4)


def test_what_defeats_the_tracer_leaves_its_blocks_to_cut():
    groups = by_name(network_of(shufflenet_v2_x1_0(num_classes=3), 32))
    assert sum(not group.fixed for group in groups.values()) == 16
    assert not groups["stage3.4.branch2.0"].fixed and groups["stage3.4.branch2.5"].fixed
