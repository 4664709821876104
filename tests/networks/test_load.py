import os
import subprocess
import sys
from argparse import Namespace

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from support import TINY, Tutorial, network_of, tiny, write_images

from compress import InputError
from compress.config.model import ModelOptions
from compress.networks.loading.architectures import build
from compress.networks.loading.load import load
from compress.networks.loading.user_code import registered_modules


def loaded(name, file, **options):
    return load(name, ModelOptions(weights=file, input_size=32, **options))


@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod.", "module.model.module."])
def test_wrapped_checkpoints_load_whole(tmp_path, prefix):
    saved = network_of(tiny(), 32)
    state = {prefix + key: value for key, value in saved.module.state_dict().items()}
    torch.save({"state_dict": state, "args": Namespace(lr=1), "epoch": 3}, tmp_path / "w.pt")
    images = saved.example()
    assert torch.equal(loaded(TINY, tmp_path / "w.pt").logits(images), saved.logits(images))


def test_a_checkpoint_from_a_gpu_loads_on_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
    torch.save(tiny().state_dict(), tmp_path / "w.pt")
    assert b"cuda:0" in (tmp_path / "w.pt").read_bytes()
    assert loaded(TINY, tmp_path / "w.pt").outputs == 3


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_the_class_count_comes_from_half_precision_weights(tmp_path, library):
    saved = torchvision.models.resnet18(num_classes=7).half()
    save_file(saved.state_dict(), tmp_path / "w.safetensors")
    network = loaded(f"{library}:resnet18", tmp_path / "w.safetensors")
    assert network.outputs == 7
    assert torch.equal(network.module.fc.weight, saved.fc.weight.float())


def test_keys_that_do_not_fit_are_named(tmp_path):
    torch.save(
        {f"backbone.{k}": v for k, v in tiny().state_dict().items()} | {"head": torch.eye(3)},
        tmp_path / "w.pt",
    )
    with pytest.raises(InputError, match=r"(?s)missing: 0\.0\.weight.*unexpected: backbone\.0"):
        loaded(TINY, tmp_path / "w.pt")


def test_a_pickled_model_is_refused_with_the_cure(tmp_path):
    torch.save(tiny(), tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"model\.state_dict\(\)"):
        loaded(TINY, tmp_path / "w.pt")


def test_a_users_file_imports_what_lies_beside_it(tmp_path):
    (tmp_path / "my_layers.py").write_text("from support import tiny")
    (tmp_path / "net.py").write_text("def make():\n import my_layers\n return my_layers.tiny()")
    assert loaded(f"{tmp_path}/net.py:make", None).outputs == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18", "timm:NAME"),
        ("timm:resnet81", "Did you mean 'resnet"),
        ("timm:resnet18.nonsense", "nonsense"),
        ("torchvision:resnet_18", "Did you mean 'resnet18'"),
        ("builtin:resnet21", "resnet20"),
        ("absent.py:make", "absent.py"),
        ("support:absent", "absent"),
        ("builtins:dict", "not an nn.Module"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        load(name, ModelOptions())


def test_preprocessing_comes_with_the_architecture():
    preprocess = load("timm:resnet18", ModelOptions(), pretrained=False).preprocess
    assert (preprocess.resize, preprocess.size) == (235, (224, 224))


def test_a_factory_counts_as_trained_only_if_it_loads_weights(tmp_path):
    torch.save(tiny().state_dict(), tmp_path / "w.pt")
    (tmp_path / "net.py").write_text(
        "import torch, support\n"
        "def make():\n"
        "    net = support.tiny()\n"
        f"    net.load_state_dict(torch.load({str(tmp_path / 'w.pt')!r}))\n"
        "    return net"
    )
    assert loaded(f"{tmp_path}/net.py:make", None).trained
    assert not loaded(TINY, None).trained


def test_the_framing_can_be_stated():
    assert loaded(TINY, None, resize="32,32").preprocess.resize == (32, 32)
    assert loaded(TINY, None, resize="40").preprocess.resize == 40
    with pytest.raises(InputError, match="at least the input size"):
        loaded(TINY, None, resize=30)


def test_the_one_size_that_a_model_runs_at_is_found_or_asked_for():
    assert load("support:Tutorial", ModelOptions()).preprocess.size == (32, 32)
    with pytest.raises(InputError, match="--input-size"):
        load("support:Tutorial", ModelOptions(input_size=64))


def test_a_model_that_insists_on_its_checkpoints_version_loads(tmp_path):
    module = build("torchvision:mnasnet0_5", pretrained=False).module
    torch.save(dict(module.state_dict()), weights := tmp_path / "w.pt")
    loaded = load("torchvision:mnasnet0_5", ModelOptions(weights=weights))
    assert torch.equal(loaded.module.layers[0].weight, module.layers[0].weight)


class AttributeDict(dict):
    """As Lightning keeps its settings."""


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return write_images, (self.file, 1)


def test_lightning_settings_are_passed_over_and_nothing_in_them_runs(tmp_path):
    saved = network_of(tiny(), 32)
    state = {f"net.{key}": value for key, value in saved.module.state_dict().items()}
    settings = AttributeDict(root=tmp_path, best=np.float64(0.9), trap=Trap(tmp_path / "ran"))
    checkpoint = {
        "state_dict": state | {"loss.weight": torch.ones(3)},
        "hyper_parameters": settings,
    }
    torch.save(checkpoint, tmp_path / "last.ckpt")
    images = saved.example()
    assert torch.equal(loaded(TINY, tmp_path / "last.ckpt").logits(images), saved.logits(images))
    assert not (tmp_path / "ran").exists()


def test_timms_averaged_weights_are_preferred(tmp_path):
    plain, averaged = tiny().state_dict(), tiny().state_dict()
    torch.save({"state_dict": plain, "state_dict_ema": averaged}, tmp_path / "w.pth.tar")
    assert loaded(TINY, tmp_path / "w.pth.tar").module[0][0].weight.equal(averaged["0.0.weight"])


def test_auxiliary_heads_need_not_fit(tmp_path):
    module = torchvision.models.googlenet(num_classes=4, init_weights=False)
    torch.save(module.state_dict(), tmp_path / "w.pt")
    assert loaded("torchvision:googlenet", tmp_path / "w.pt").module.fc.weight.equal(
        module.fc.weight
    )


class Aided(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.aux = tiny()

    def forward(self, x):
        return self.aux(x)


def test_a_branch_called_aux_that_inference_uses_must_load(tmp_path):
    state = Aided().state_dict()
    torch.save(state, file := tmp_path / "w.pt")
    assert loaded(f"{__file__}:Aided", file).module.aux[0][0].weight.equal(state["aux.0.0.weight"])
    del state["aux.1.conv1.weight"]
    torch.save(state, file)
    with pytest.raises(InputError, match=r"missing: aux\.1\.conv1"):
        loaded(f"{__file__}:Aided", file)


def test_a_grey_model_that_flattens_with_view_keeps_the_plain_layout():
    module = Tutorial()
    module.conv = torch.nn.Conv2d(1, 8, 4, 4)
    with registered_modules({"grey": module}):
        assert load("python:grey", ModelOptions(input_size=32)).layout == torch.contiguous_format


def test_a_model_with_a_tensor_of_five_axes_loads():
    module = Tutorial()
    module.register_buffer("unused", torch.zeros(1, 1, 3, 1, 1))
    with registered_modules({"deep": module}):
        assert load("python:deep", ModelOptions(input_size=32)).outputs == 3


@pytest.mark.download
def test_weights_download_under_a_timeout_of_years(tmp_path):
    code = "from compress.networks.loading.architectures import build\n"
    code += "build('timm:resnet18.a1_in1k', pretrained=True)"
    env = os.environ | {"HF_HUB_ETAG_TIMEOUT": str(10**9), "HF_HUB_CACHE": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    assert list(tmp_path.glob("models--timm--resnet18.a1_in1k/snapshots/*/*"))
