"""A teacher is run as it was trained, or the run stops and says how to state that."""

import shlex
from argparse import Namespace
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from support import head, unit
from torch import nn

import compress
from compress import InputError
from compress.config.model import ModelOptions
from compress.config.recipe import Recipe
from compress.data.preprocess import Preprocess
from compress.data.read import read_data
from compress.data.splits import Split
from compress.export.classifier import Classifier
from compress.networks.contract.descent import best_contract
from compress.networks.contract.parts import Contract
from compress.networks.contract.signs import NormStatistics
from compress.networks.contract.trial import ContractTrial
from compress.networks.loading.load import load
from compress.networks.loading.user_code import registered_modules
from compress.networks.network import Network
from compress.networks.teachers import WeakTeacher, check_student_gap, load_teacher
from compress.runtime import progress
from compress.tasks.classification import Classification

SMALL = f"{__file__}:small"
NAMES = ["blue coarse", "blue fine", "red coarse", "red fine"]
COLOURS = {"channel_order": "bgr", "mean": (0, 0, 0), "std": (1, 1, 1)}
TRUE = COLOURS | {"input_size": (32, 32)}


def small():
    return nn.Sequential(unit(3, 8, 2), unit(8, 16, 2), head(16, 4))


def with_hidden_layer(activation=nn.Tanh):
    network = small()
    network[2][2] = nn.Sequential(nn.Linear(16, 8), activation(), nn.Dropout(), nn.Linear(8, 4))
    return network


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    """The class depends on the colour and on the scale, so a wrong contract shows."""
    root, random = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    for split, count in {"train": 24, "val": 16, "test": 12}.items():
        for number, name in enumerate(NAMES):
            (folder := root / split / name).mkdir(parents=True)
            for at in range(count):
                period = (18, 10)[number % 2] * random.uniform(0.9, 1.1)
                wave = np.sin(2 * np.pi * np.arange(96) / period + random.uniform(0, 6))
                tint = np.array([[90, 120, 150], [150, 120, 90]][number // 2])
                pixels = tint + 50 * wave[:, None] + random.normal(0, 15, (64, 96, 3))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{at}.png")
    return root


def as_trained(split, gain=1):
    """Return the pictures as a script that uses OpenCV would: squashed, BGR, in 0..1."""
    pictures = [
        Image.open(file).resize((32, 32), Image.Resampling.BILINEAR) for file in split.files
    ]
    images = gain * torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).flip(1) / 255
    return images.contiguous(), torch.from_numpy(Classification(tuple(NAMES)).targets(split))


def trained(module, split, gain=1):
    images, labels = as_trained(split, gain)
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(80):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(images), labels).backward()
        optimiser.step()
    return module.eval()


@pytest.fixture(scope="module")
def found(stripes):
    return read_data(stripes)


@pytest.fixture(scope="module")
def module(found):
    torch.manual_seed(0)
    return trained(small(), found.train)


@pytest.fixture
def settle(module, found, stripes, tmp_path):
    def run(saved=None, data=found, teacher=SMALL, **flags):
        torch.save(saved or module.state_dict(), weights := tmp_path / "w.pt")
        return load_teacher(Recipe(teacher=teacher, weights=weights, data=stripes, **flags), data)

    return run


def has(network, parts):
    return dict(Contract.of(network)).items() >= parts.items()


def test_a_teacher_with_no_flags_ships_as_it_was_trained(module, found, stripes, tmp_path):
    torch.save(module.state_dict(), weights := tmp_path / "w.pt")
    given = {"teacher": SMALL, "weights": weights, "data": stripes, "precision": "float32"}
    report = compress.run("quantize", out=(out := tmp_path / "run"), **given)
    answers = Classifier(out / "model.onnx").logits(found.test.files).argmax(1)
    assert answers.tolist() == module(as_trained(found.test)[0]).argmax(1).tolist()
    assert f"--input-size {report.stages[0].resolution[0]} " in " ".join(report.notes)
    assert report.recipe["channel_order"] == "bgr" and report.stages[0].resolution[0] in (28, 32)
    assert has(load(str(out), ModelOptions()), COLOURS)


def test_the_printed_flags_state_the_same_contract(settle):
    contract = Contract.of(settle(input_size=32))
    words = shlex.split(contract.flags())
    flags = {key[2:].replace("-", "_"): v for key, v in zip(words[::2], words[1::2], strict=True)}
    assert Contract.of(settle(trust_teacher=True, **flags)) == contract


def test_one_stated_flag_does_not_vouch_for_the_others(settle):
    assert has(settle(input_size=32, mean="0,0,0"), TRUE | {"resize": (32, 32)})


def test_a_stated_value_that_is_clearly_wrong_stops_the_run_unless_it_is_trusted(settle):
    with pytest.raises(InputError, match=r"pass --input-size (28|32) .*--trust-teacher"):
        settle(input_size=64)
    assert settle(input_size=64, trust_teacher=True).preprocess.size == (64, 64)


@pytest.mark.parametrize(
    "settings",
    [
        {"img_size": 32, "mean": [0, 0, 0], "std": [1, 1, 1], "class_names": NAMES[::-1]},
        {
            "args": Namespace(input_size=(3, 32, 32), img_size=None, mean=0.0, std=1.0),
            "class_to_idx": {name: 3 - at for at, name in enumerate(NAMES)},
        },
    ],
)
def test_a_checkpoints_own_settings_are_read(settle, module, settings):
    network = settle({"model": module.state_dict(), **settings}, trust_teacher=True)
    assert has(network, TRUE | {"channel_order": "rgb"}) and list(network.labels) == NAMES[::-1]


def test_a_flag_that_overrules_the_checkpoint_says_so(settle, module):
    with progress.taking_notes() as notes:
        settle({"model": module.state_dict(), "img_size": 32}, input_size=48, trust_teacher=True)
    assert "states --input-size 32, but you gave --input-size 48" in notes[0]


def test_an_unusual_normalisation_is_asked_for(settle, found):
    with pytest.raises(InputError, match="--mean and --std"):
        settle(trained(small(), found.train, gain=20).state_dict(), input_size=32)


def test_a_teacher_at_chance_stops_the_run(settle):
    with pytest.raises(InputError, match="near chance"):
        settle(small().state_dict(), input_size=32)


def test_with_no_labels_the_batchnorm_statistics_tell_the_colours(settle, stripes):
    assert has(settle(data=read_data(stripes, labels=False), input_size=32, resize="32,32"), TRUE)


class BlindToColour(nn.Module):
    """Only its BatchNorm knows the colours: the logits depend on the stripes' period alone."""

    def __init__(self):
        super().__init__()
        self.unit = unit(3, 8, 2)

    def forward(self, images):
        columns = images.mean((1, 2))
        signs = (columns - columns.mean(1, keepdim=True)).sign()
        fine = (signs.diff().abs().sum(1, keepdim=True) / 2 - 14).sign()
        return torch.cat([-fine, fine], 1) + 0 * self.unit(images).mean()


def test_labels_that_cannot_tell_do_not_overrule_the_batchnorm_statistics(found):
    module = BlindToColour()
    for _ in range(60):
        module(as_trained(found.train)[0])
    images = Split(found.val.files, [name.split()[1] for name in found.val.names]).sample(64)
    framing = Preprocess(resize=(32, 32), size=(32, 32))
    teacher = Network(module.eval(), framing, "test", ("coarse", "fine"))
    statistics = NormStatistics(teacher, ContractTrial(teacher, images))
    best = best_contract(statistics, Contract.of(teacher), list(COLOURS))
    assert dict(best).items() >= COLOURS.items()


def test_a_head_of_several_layers_is_rebuilt_with_the_activation_that_fits(settle, found, stripes):
    original = trained(with_hidden_layer(), found.train)
    flags = {key: list(value) for key, value in TRUE.items() if key != "channel_order"}
    flags |= {"channel_order": "bgr", "resize": "32,32", "interpolation": "bilinear"}
    network = settle(original.state_dict(), **flags)
    images, labels = as_trained(found.test)
    assert network.logits(images.flip(1)).argmax(1).equal(labels)
    stated = settle(original.state_dict(), head_activation="tanh", **flags)
    assert torch.allclose(stated.logits(images.flip(1)), original(images), atol=1e-5)
    with pytest.raises(InputError, match=r"(?s)--head-activation.*def make\(\).*nn\.ReLU"):
        settle(original.state_dict(), read_data(stripes, labels=False), **flags)


def colour_classes(root, colours, counts):
    for split, count in counts.items():
        for number, colour in enumerate(colours):
            (folder := root / split / f"c{number:02}").mkdir(parents=True)
            for at in range(count):
                size = 40 + at, 40 + len(split)
                Image.new("RGB", size, tuple(colour)).save(folder / f"{at}.png")
    return read_data(root)


def nearest_colour(colours):
    network = head(3, len(colours))
    centres = torch.tensor(colours) / 255
    network[2].weight.data, network[2].bias.data = 200 * centres, -100 * centres.square().sum(1)
    return network


def test_two_swapped_outputs_among_forty_are_named_with_the_order_that_fits(tmp_path):
    colours = [[r, g, b] for r in range(0, 256, 80) for g in range(0, 256, 60) for b in (0, 200)]
    data = colour_classes(tmp_path, colours, {"train": 4, "val": 4, "test": 1})
    colours[3], colours[4] = colours[4], colours[3]
    flags = {"input_size": 8, "mean": "0,0,0", "std": "1,1,1"}
    with (
        registered_modules({"t": nearest_colour(colours)}),
        pytest.raises(InputError, match="c02,c04,c03,c05"),
    ):
        load_teacher(Recipe(teacher="python:t", data=tmp_path, **flags), data)


def test_a_size_that_the_images_cannot_tell_is_asked_for(tmp_path):
    colours = [[200, 0, 0], [0, 200, 0]]
    data = colour_classes(tmp_path, colours, {"train": 6, "val": 6, "test": 1})
    with (
        registered_modules({"t": nearest_colour(colours)}),
        pytest.raises(InputError, match="--input-size"),
    ):
        load_teacher(Recipe(teacher="python:t", data=tmp_path, mean="0,0,0", std="1,1,1"), data)


def test_a_student_far_above_its_teacher_stops_the_run_unless_the_contract_is_certain(teacher):
    check_student_gap(teacher, 80, 100, noise_points=7)
    check_student_gap(doubted := replace(teacher, stated={}), 80, 100, noise_points=25)
    with pytest.raises(WeakTeacher, match=r"100%.*80%.*--input-size 32"):
        check_student_gap(doubted, 80, 100, noise_points=7)
