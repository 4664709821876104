"""Each loss against values worked out on paper, and each recipe against its formula in NumPy."""

from functools import partial
from math import log, sqrt
from pkgutil import iter_modules

import numpy as np
import pytest
import torch
from pytest import approx
from support import TASK

from compress.config.loader import load_recipe
from compress.config.stages import Distill, Loss
from compress.distill import losses
from compress.distill.losses import Need, Outputs, needs_of, term_named
from compress.distill.objective import Objective
from compress.distill.stage import prepare_teacher
from compress.runtime.clock import Clock


def term(name, student, teacher, temperature=4):
    return term_named(name)(TASK, Distill(temperature=temperature), student, teacher)


def value(name, student, teacher, temperature=4):
    return term(name, student, teacher, temperature)(student, teacher)


def test_kd():
    # At T = 2 the first row has p = (3/4, 1/4) and q = (1/2, 1/2); the second row agrees.
    teacher, student = torch.tensor([[2 * log(3), 0], [1, 5]]), torch.tensor([[7.0, 7], [0, 4]])
    divergence = 3 / 4 * log(3 / 2) + 1 / 4 * log(1 / 2)
    assert value("kd", student, teacher, 2).item() == approx(4 * divergence / 2, rel=1e-5)


def test_sp_normalises_rows_by_l2():
    # G_t is the identity. QQᵀ of the student is [[1, 1], [1, 2]], with row norms √2 and √5.
    teacher = torch.tensor([[3.0, 0, 0], [0, 0, 2]]).view(2, 3, 1, 1)
    student = torch.tensor([[1.0, 0], [1, 1]]).view(2, 1, 1, 2)
    squares = (1 - 1 / sqrt(2)) ** 2 + 1 / 2 + 1 / 5 + (1 - 2 / sqrt(5)) ** 2
    assert value("sp", student, teacher).item() == approx(squares / 4)


def test_sp_is_finite_under_autocast():
    ones = torch.ones(2, 64, 56, 56)
    with torch.autocast("cpu", torch.float16):
        assert value("sp", ones, 2 * ones).item() == approx(0, abs=1e-10)


def test_maps_of_one_shape_are_compared_directly():
    student, teacher = torch.tensor([[1.0, 2, 3, 4], [1, 0, 3, 8]]).view(2, 1, 2, 1, 2)
    loss = term("feature_maps", student, teacher)
    assert loss(student, teacher).item() == (0 + 4 + 0 + 16) / 4
    assert not list(loss.parameters())


def test_other_maps_are_adapted_and_resized():
    student, teacher = torch.full((1, 1, 1, 1), 3.0), torch.arange(8.0).view(1, 2, 2, 2)
    loss = term("feature_maps", student, teacher)
    with torch.no_grad():
        loss.adapter.weight.copy_(torch.tensor([1.0, 2]).view(2, 1, 1, 1))
        loss.adapter.bias.zero_()
    # (3, 3, 3, 3, 6, 6, 6, 6) against 0..7
    assert loss(student, teacher).item() == (9 + 4 + 1 + 0 + 4 + 1 + 0 + 1) / 8


@pytest.mark.parametrize("scale", [0.1, 100])
def test_pooled_features_start_at_the_teachers_variance_whatever_its_scale(scale):
    student, teacher = torch.randn(10, 4, 3, 3), scale * torch.randn(10, 6, 5, 5)
    assert value("pooled_features", student, teacher).item() == approx(9 / 10, rel=1e-3)


@pytest.mark.parametrize("name", ["kd", "sp", "bckd"])
def test_a_recipe_is_its_formula(name):
    random = np.random.default_rng(0)
    (z, v), (f_s, f_t) = 3 * random.normal(size=(2, 6, 4)), random.normal(size=(2, 6, 3, 2, 2))
    y = random.integers(4, size=6)

    def softmax(logits):
        return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)

    def gram(features):
        products = features.reshape(6, -1) @ features.reshape(6, -1).T
        return products / np.sqrt((products**2).sum(1, keepdims=True))

    ce = -np.log(softmax(z)[range(6), y]).mean()
    kl = (softmax(v / 4) * np.log(softmax(v / 4) / softmax(z / 4))).sum() / 6
    expected = {
        "kd": 0.9 * 16 * kl + 0.1 * ce,
        "sp": ce + 3000 * ((gram(f_t) - gram(f_s)) ** 2).sum() / 36,
        "bckd": 16 * kl + ((f_t - f_s) ** 2).mean() + ce,
    }
    student, teacher = (
        Outputs(torch.tensor(logits).float(), [torch.tensor(maps).float()])
        for logits, maps in ((z, f_s), (v, f_t))
    )
    options = load_recipe(name, {"teacher": "any", "data": "any"}).distill
    terms = Objective(TASK, options, *(batch := (student, teacher, torch.tensor(y))))(*batch)
    assert sum(terms.values()).item() == approx(expected[name], rel=1e-5)


def slope(loss, logits):
    logits = logits.clone().requires_grad_()
    loss(logits).backward()
    return logits.grad


def test_kd_tends_to_logit_matching_at_a_high_temperature():
    student, teacher = 3 * torch.randn(2, 6, 10) + 5
    matching = slope(lambda z: value("logits", z, teacher), student)
    gaps = [
        (
            10 * slope(partial(value, "kd", teacher=teacher, temperature=t), student) - matching
        ).norm()
        for t in (2, 20, 500)
    ]
    assert gaps == sorted(gaps, reverse=True) and gaps[-1] < 0.02 * matching.norm()
    assert value("logits", torch.tensor([[4.0, 6]]), torch.tensor([[2.0, 0]])) == 4


def test_the_soft_gradient_keeps_its_size_as_the_temperature_changes():
    student, teacher = torch.randn(2, 64, 10)
    sizes = [
        slope(partial(value, "kd", teacher=teacher, temperature=t), student).norm()
        for t in (2, 4, 16, 64)
    ]
    assert max(sizes) < 1.15 * min(sizes)


def test_each_file_is_one_term_of_the_schema():
    assert {each.name for each in iter_modules(losses.__path__)} == set(Loss.model_fields)


@pytest.mark.parametrize("name", Loss.model_fields)
def test_the_teacher_gives_each_term_what_it_declares(name, teacher, views):
    options = Distill(loss={name: 1}, views=0)
    (need,) = needs_of(options.loss)
    source = prepare_teacher(teacher, views, options, Clock())
    features = source.for_batch(np.arange(4), torch.device("cpu")).features if source else None
    sides = features and [each.shape[-1] for each in features]
    expected = {
        Need.LABELS: None,
        Need.LOGITS: [],
        Need.POOLED_FEATURES: [1],
        Need.FEATURE_MAPS: [8],
    }
    assert sides == expected[need]
