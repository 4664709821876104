"""Models as people really save them load as the function that they compute."""

import json
import warnings
from collections import OrderedDict

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from support import TINY, head, tiny, unit
from torch import nn
from torch.nn.utils import prune

from compress import InputError
from compress.config.model import ModelOptions
from compress.data.preprocess import Preprocess
from compress.errors import DownloadError
from compress.export.convert import export
from compress.graph.session import open_session
from compress.networks.contract.parts import Contract
from compress.networks.loading.load import load
from compress.networks.loading.processors import measured_contract
from compress.networks.loading.saved import network_files
from compress.networks.loading.user_code import registered_modules

IMAGES = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(1))


def from_module(module, **options):
    with registered_modules({"given": module}):
        return load("python:given", ModelOptions(**{"input_size": 32} | options))


def same(network, expected, images=IMAGES):
    return torch.allclose(network.logits(images), expected, atol=1e-4)


def write_onnx(module, file, opset=13):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (IMAGES[:1],), file, dynamo=False, opset_version=opset)
    return str(file)


class Ending(nn.Module):
    def __init__(self, body, end):
        super().__init__()
        self.body, self.end = body, end

    def forward(self, x):
        return self.end(self.body(x))


@pytest.mark.parametrize(
    "end", [lambda z: z.softmax(1), lambda z: z.log_softmax(-1), torch.sigmoid, nn.Softmax(1)]
)
def test_a_final_activation_is_undone(end):
    body = tiny().eval()
    assert same(from_module(Ending(body, end)), body(IMAGES))


def test_the_export_of_a_softmax_model_holds_no_softmax():
    model = export(from_module(nn.Sequential(unit(3, 8), head(8), nn.Softmax(1))))
    assert "Softmax" not in {node.op_type for node in model.graph.node}


def test_probabilities_that_no_layer_gives_the_logits_of_become_logarithms():
    module = Ending(tiny().eval(), lambda z: (z.softmax(1) + (2 * z).softmax(1)) / 2)
    assert same(from_module(module), module(IMAGES).log())


@pytest.mark.parametrize("opset", [9, 11, 17])
def test_a_softmax_between_reshapes_is_undone_in_any_opset(tmp_path, opset):
    body = tiny().eval()
    module = Ending(body, lambda z: z.reshape(1, -1, 1, 1).softmax(1).reshape(1, -1, 1, 1))
    assert same(load(write_onnx(module, tmp_path / "m.onnx", opset), ModelOptions()), body(IMAGES))


def test_a_bgr_file_is_exported_to_take_rgb(tmp_path):
    module = tiny().eval()
    network = load(write_onnx(module, tmp_path / "m.onnx"), ModelOptions(channel_order="BGR"))
    session = open_session(export(network).SerializeToString())
    logits = session.run(None, {"images": IMAGES.numpy()})[0]
    assert np.allclose(logits, module(IMAGES.flip(1)).detach(), atol=1e-4)


def test_an_ultralytics_export_states_its_names_and_its_range(tmp_path):
    model = onnx.load(file := write_onnx(tiny().eval(), tmp_path / "m.onnx"))
    onnx.helper.set_model_props(
        model, {"author": "Ultralytics", "names": "{0: 'c', 1: 'a', 2: 'b'}"}
    )
    onnx.save(model, file)
    network = load(file, ModelOptions())
    assert network.labels == ("c", "a", "b")
    assert network.preprocess == Preprocess(
        resize=32, size=(32, 32), interpolation="bilinear", mean=(0, 0, 0), std=(1, 1, 1)
    )


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Dropout(0.3), nn.Linear(512, 3)],
        lambda: [nn.Linear(512, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 3)],
        lambda: [OrderedDict(a=nn.Linear(512, 9), act=nn.ReLU(), b=nn.Linear(9, 3))],
    ],
)
def test_a_tutorials_head_loads_and_its_folder_opens_again(tmp_path, layers):
    module = torchvision.models.resnet18()
    module.fc = nn.Sequential(*layers())
    torch.save({"state_dict": module.eval().state_dict(), "input_size": 512}, tmp_path / "w.pt")
    network = load("torchvision:resnet18", ModelOptions(weights=tmp_path / "w.pt"))
    assert network.preprocess.size == (224, 224) and same(network, module(IMAGES))
    for name, content in network_files(network.at(32)).items():
        (tmp_path / name).write_bytes(content)
    assert same(load(str(tmp_path), ModelOptions()), module(IMAGES))


def test_a_size_that_is_not_square_can_be_stated():
    module = nn.Sequential(unit(3, 4, 4), nn.Flatten(), nn.Linear(4 * 8 * 16, 3))
    preprocess = from_module(module, input_size="32,64").preprocess
    assert preprocess.size == preprocess.resize == (32, 64)


class Flattening(nn.Module):
    def __init__(self, flatten, channels=3, pooled=2):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(channels, 4, 3), nn.AdaptiveAvgPool2d(pooled))
        self.flatten, self.fc = flatten, nn.Linear(4 * pooled**2, 3)

    def forward(self, x):
        return self.fc(self.flatten(self.maps(x)))


def test_a_grey_network_that_flattens_with_view_takes_training_views(views):
    network = from_module(Flattening(lambda x: x.view(-1, 16), channels=1))
    assert network.logits(network.render(views, range(5))).shape == (5, 3)


@pytest.mark.parametrize(
    ("flatten", "pooled"),
    [(lambda x: x.view(1, -1), 2), (lambda x: x.view(8, -1), 2), (torch.squeeze, 1)],
)
def test_a_module_that_suits_only_some_batch_sizes_takes_any(flatten, pooled):
    module = Flattening(flatten, pooled=pooled)
    session = open_session(export(from_module(module)).SerializeToString())
    expected = module.fc(module.maps(IMAGES).flatten(1)).detach()
    for count in (1, 3):
        logits = session.run(None, {"images": IMAGES[:count].numpy()})[0]
        assert logits.shape == (count, 3) and np.allclose(logits, expected[:count], atol=1e-4)


def test_a_module_that_needs_channels_last_runs():
    module = Flattening(lambda x: x.permute(0, 2, 3, 1).view(-1, 16))
    assert same(from_module(module), module(IMAGES.contiguous(memory_format=torch.channels_last)))


def test_torchscript_and_exported_programs_are_teachers(tmp_path):
    module = nn.Sequential(unit(3, 8), head(8)).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(module, IMAGES).save(script := tmp_path / "script.pt")
    torch.export.save(torch.export.export(module, (IMAGES[:2],)), program := tmp_path / "m.pt2")
    for file in (script, program):
        assert same(load(str(file), ModelOptions()), module(IMAGES))
    with pytest.raises(InputError, match=r"TorchScript.*--teacher"):
        load(TINY, ModelOptions(weights=script))


def test_pruning_masks_are_made_permanent_in_a_module_and_in_its_checkpoint(tmp_path):
    module = tiny().eval()
    prune.l1_unstructured(module[2][0], "weight", 0.5)
    torch.save(module.state_dict(), tmp_path / "w.pt")
    for network in (from_module(module), load(TINY, ModelOptions(weights=tmp_path / "w.pt"))):
        assert same(network.copy(), module(IMAGES))
    assert prune.is_pruned(module)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LevitImageProcessor", {}),
        ("PerceiverImageProcessor", {}),
        ("MobileViTImageProcessor", {"size": {"shortest_edge": 288}}),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 224}}),
        ("ViTImageProcessor", {"rescale_factor": 1 / 127.5}),
    ],
)
def test_the_tensor_is_that_of_the_models_own_processor(name, options):
    processor = getattr(transformers, name)(**options)

    def process(picture):
        return processor(picture, return_tensors="pt")["pixel_values"][0].numpy()

    contract = measured_contract(process)
    blocks = np.random.default_rng(0).integers(0, 256, (9, 6, 3), np.uint8)
    picture = Image.fromarray(blocks).resize((300, 450))
    ours = contract.preprocess.normalise(contract.preprocess.pixels(picture)[None])[0]
    ours = ours[::-1] if contract.channel_order == "bgr" else ours
    assert np.abs(ours - process(picture)).mean() < 0.03 * ours.std()


def test_a_processor_that_pads_is_refused():
    def letterbox(picture):
        return np.pad(np.float32(picture.resize((32, 24))).T, [(0, 0), (0, 0), (4, 4)])

    with pytest.raises(InputError, match="does more than"):
        measured_contract(letterbox)


def test_fbnet_gets_the_epsilon_of_its_published_weights_and_old_folders_keep_theirs(tmp_path):
    assert load("timm:fbnetc_100", ModelOptions(input_size=32), False).module.bn1.eps == 1e-3
    old = timm.create_model("fbnetc_100").eval()
    for name, content in network_files(from_module(old)).items():
        (tmp_path / name).write_bytes(content)
    saved = json.loads((tmp_path / "network.json").read_bytes())
    del saved["fingerprint"]
    saved |= {"format": 3, "architecture": "timm:fbnetc_100"}
    (tmp_path / "network.json").write_text(json.dumps(saved))
    logits = load(str(tmp_path), ModelOptions()).logits(IMAGES)
    assert torch.dist(logits, old(IMAGES)) < 1e-3 * logits.norm()


def test_any_failure_of_the_http_client_is_a_failed_download(monkeypatch):
    class ProxyError(Exception):
        pass

    def fail(*args, **options):
        raise ProxyError("407")

    monkeypatch.setattr(timm, "create_model", fail)
    monkeypatch.setattr(transformers.AutoImageProcessor, "from_pretrained", fail)
    for name in ("timm:resnet18", "hf:someone/model"):
        with pytest.raises(DownloadError, match="407"):
            load(name, ModelOptions())


FACTORY = """
from torch import nn
from torch.nn import functional as F
class make(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 4, 3), nn.Linear(4, 3)
    def forward(self, x):
        return self.fc(F.dropout(F.relu(self.conv(x)), 0.1, self.training).mean((2, 3)))
"""


def test_edited_code_is_noticed_by_a_folder_and_by_the_cache(tmp_path):
    (file := tmp_path / "net.py").write_text(FACTORY)
    network = load(f"{file}:make", ModelOptions(input_size=32))
    for name, content in network_files(network).items():
        (tmp_path / name).write_bytes(content)
    before = load(str(tmp_path), ModelOptions())
    assert Contract.of(before) == Contract.of(network)

    file.write_text(FACTORY.replace("0.1", "0.5"))  # It shows only in training.
    assert load(str(tmp_path), ModelOptions()).identity != before.identity
    file.write_text(FACTORY.replace("relu", "silu"))
    with pytest.raises(InputError, match="has changed"):
        load(str(tmp_path), ModelOptions())
