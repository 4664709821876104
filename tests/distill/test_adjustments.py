from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import head, network_of, unit
from torch import nn

from compress.config.stages import Distill
from compress.distill.adjustments import adjusted, adjustments_for
from compress.distill.muon import orthogonalised
from compress.distill.stage import distill
from compress.networks.fold import folded
from compress.runtime.clock import Clock


def folded_student():
    module = nn.Sequential(unit(3, 8, 2), unit(8, 16, 2), head(16))
    return folded(replace(network_of(module, 24), trained=True))


def train(student, views, steps):
    options = Distill(steps=steps, loss={"labels": 1}, learning_rate=0.005)
    return distill(None, student, views, options, Clock())[0]


def test_what_a_folded_student_learns_ends_up_in_its_own_weights(views):
    student = train(folded_student(), views, 100).network
    unseen = np.arange(50 * len(views), 51 * len(views))
    guesses = student.logits(student.render(views, unseen)).argmax(1).numpy()
    assert (guesses == student.task.targets(views.split)).mean() > 0.9


def test_training_does_not_depend_on_how_layers_share_their_scale(views):
    even = folded_student()
    lopsided = even.copy()
    with torch.no_grad():
        for tensor in lopsided.module[0][0].parameters():
            tensor *= 64
        lopsided.module[1][0].weight /= 64
    curves = (
        [step["labels"] for step in train(each, views, 20).losses] for each in (even, lopsided)
    )
    assert next(curves) == pytest.approx(next(curves), rel=1e-3)


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_a_change_of_weights_leaves_the_mean_output_alone(groups):
    module = nn.Sequential(nn.Conv2d(8, 8, 1, groups=groups))
    images = torch.randn(16, 8, 4, 4) + 10 * torch.randn(8, 1, 1)
    before = module(images)
    (adjustment,) = adjustments_for(module, ["0"], images)
    nn.init.normal_(adjustment.weight_change, std=0.1)
    module.load_state_dict(adjusted([adjustment]))
    change = module(images) - before
    assert change.mean((0, 2, 3)).abs().max() < 1e-3 * change.std()


@given(st.integers(8, 40), st.integers(2, 4), st.booleans(), st.floats(1e-6, 1e6))
def test_muon_evens_out_the_directions_of_a_step(rows, times, tall, scale):
    basis = torch.linalg.qr(torch.randn(rows * times, rows))[0]
    matrix = scale * basis * torch.logspace(0, -1, rows)
    values = torch.linalg.svdvals(orthogonalised(matrix if tall else matrix.T))
    assert values.min() > 0.6 and values.max() < 1.3
