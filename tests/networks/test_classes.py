from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import head, network_of, unit
from torch import nn

from compress import InputError
from compress.config.model import ModelOptions
from compress.networks.classes import check_answers, require_classes
from compress.networks.loading.load import load
from compress.networks.students import with_labels
from compress.networks.teachers import check_prediction_variety


@pytest.fixture
def imagenet():
    return replace(network_of(nn.Sequential(unit(3, 8), head(8, 1000))), labels=())


def test_imagenet_outputs_are_cut_to_the_named_classes(imagenet):
    cut = require_classes(imagenet, ["Golf_Ball", "n01440764", "parachute"], keep_all=False)
    images = imagenet.example()
    assert cut.labels == ("Golf_Ball", "n01440764", "parachute")
    assert torch.allclose(cut.logits(images), imagenet.logits(images)[:, [574, 0, 701]], atol=1e-6)


def test_all_outputs_can_be_kept(imagenet):
    kept = require_classes(imagenet, ["golf ball", "tench"], keep_all=True)
    assert kept.outputs == 1000
    assert (kept.labels[574], *kept.labels[:2]) == ("golf ball", "tench", "n01443537")


@pytest.mark.parametrize("name", ["tulips", "crane"])  # ImageNet has a bird and a machine.
def test_an_unknown_or_ambiguous_name_is_not_guessed(imagenet, name):
    with pytest.raises(InputError, match=f"named {name}.*teach"):
        require_classes(imagenet, ["daisy", name], keep_all=False)


def test_another_class_order_is_found_and_its_cure_given():
    targets = np.arange(90) % 3
    with pytest.raises(InputError, match="--classes 1,2,10"):
        check_answers(["1", "10", "2"], targets, np.array([0, 2, 1])[targets])


def test_a_teacher_near_chance_stops_the_run():
    with pytest.raises(InputError, match="near chance"):
        check_answers("abc", np.arange(90) % 3, np.zeros(90, int))


@given(st.integers(2, 100), st.floats(0.6, 1), st.integers(0, 1000))
def test_a_merely_mediocre_teacher_passes(classes, skill, seed):
    random = np.random.default_rng(seed)
    targets, noise = random.integers(classes, size=(2, 96))
    guesses = np.where(random.random(96) < skill, targets, noise)
    assert check_answers([str(i) for i in range(classes)], targets, guesses) is None


@pytest.mark.download
def test_published_weights_are_cut_and_credited():
    whole = load("timm:resnet18.a1_in1k", ModelOptions())
    cut = require_classes(whole, ["n01440764", "n03888257"], keep_all=False)
    assert torch.equal(cut.module.fc.weight, whole.module.fc.weight[[0, 701]])
    assert cut.credit == "timm/resnet18.a1_in1k (licence: apache-2.0)"


def test_a_good_teacher_passes_when_one_class_dominates():
    targets = (np.arange(96) < 2).astype(int)
    assert check_answers("ab", targets, np.zeros(96, int)) is None


def test_a_partly_wrong_order_is_found_among_many_classes():
    random = np.random.default_rng(0)
    labels, targets = [f"kind{number}" for number in range(100)], np.arange(300) % 100
    guesses = np.where(random.random(300) < 0.8, targets, random.integers(100, size=300))
    check_answers(labels, targets, guesses)
    with pytest.raises(InputError, match="another order"):
        check_answers(labels, targets, np.where(guesses < 50, (guesses + 1) % 50, guesses))


def test_a_published_head_is_not_taken_for_a_thousand_other_classes():
    network = replace(network_of(nn.Sequential(unit(3, 8), head(8, 1000))), labels=(), trained=True)
    labels = [f"kind{number}" for number in range(1000)]
    assert not with_labels(network, labels).unfitted_head
    assert with_labels(replace(network, credit="someone"), labels).unfitted_head


def test_a_teacher_with_one_answer_cannot_teach_unlabelled_images():
    check_prediction_variety(["a"] * 99 + ["b"])
    with pytest.raises(InputError, match="answers a for 100 of 100"):
        check_prediction_variety(["a"] * 100)
