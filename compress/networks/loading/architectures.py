"""Building a module, and the preprocessing that it expects, from a model's name."""

import json
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import huggingface_hub.constants as hub
import timm
import torchvision
from torch import nn

from compress.config.recipe import MODEL_SYNTAX
from compress.data.preprocess import Preprocess
from compress.errors import DownloadError, InputError, did_you_mean
from compress.networks.contract.parts import as_stated, everything
from compress.networks.interpreter import Interpreter
from compress.networks.loading.huggingface import from_transformers
from compress.networks.loading.onnx_file import read_onnx
from compress.networks.loading.outputs import one_row_an_image
from compress.networks.loading.programs import is_program, program_kind, read_program
from compress.networks.loading.stated import stated_in
from compress.networks.loading.user_code import code_digest, from_factory, registered_module
from compress.networks.network import Network, StatedBy
from compress.runtime import progress

# This gives the part of a contract that each key of a `pretrained_cfg` states.
CONFIG_KEYS = {key: key for key in ("input_size", "interpolation", "mean", "std")}
CONFIG_KEYS |= {"crop_pct": "resize", "crop_mode": "resize"}
# timm and torchvision build these one way with published weights, and another way without.
AS_PUBLISHED: dict[str, dict[str, Any]] = {
    "fbnetc_100": {"bn_eps": 1e-3},
    "googlenet": {"transform_input": True, "aux_logits": False, "init_weights": False},
    "inception_v3": {"transform_input": True, "init_weights": False},
}

# A timeout of years is a common way to say "never", but past 24 days it overflows in httpcore2.
hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
hub.HF_HUB_DOWNLOAD_TIMEOUT = min(hub.HF_HUB_DOWNLOAD_TIMEOUT, 24 * 3600)


def build(name: str, pretrained: bool, channels: int | None = None) -> Network:
    """Build the network that `name` refers to. Raise InputError if it names no model.

    `pretrained` asks for published weights. `channels` is the number of input channels, for the
    architectures that can be built with any number.
    """
    file = Path(name).expanduser()
    if name.lower().endswith(".onnx"):
        return from_onnx(file.resolve())
    if program_kind(file):
        return _user_network(read_program(file), str(file.resolve()), trained=True)
    source, _, item = name.partition(":") if name.startswith("hf:") else name.rpartition(":")
    if not source or not item:
        hint = f" Did you mean 'timm:{name}'?" if timm.is_model(name) else ""
        raise InputError(f"{name!r} is not a model. Name one as {MODEL_SYNTAX}.{hint}")
    if source == "timm":
        return _timm(item, pretrained, channels or 3)
    if source == "torchvision":
        return _torchvision(item, pretrained)
    if source == "builtin":
        return _builtin(item, channels or 3)
    if source == "hf":
        return from_transformers(item, pretrained)
    if source == "python":
        module, trained = registered_module(item)
        return _user_network(module, name, trained and pretrained)
    source = str(Path(source).expanduser().resolve()) if source.endswith(".py") else source
    module, trained = from_factory(source, item)
    return _user_network(module, f"{source}:{item}", trained)


def _user_network(module: nn.Module, name: str, trained: bool) -> Network:
    """Wrap a user's module, with the preprocessing in its `pretrained_cfg` or else ImageNet's."""
    first = next((each for each in module.parameters() if each.ndim == 4), None)
    channels = 1 if first is not None and first.shape[1] == 1 else 3
    config = getattr(module, "pretrained_cfg", {})
    # timm's own config describes the architecture, and not how the user went on to train it.
    stated: Mapping[str, StatedBy] = everything("architecture")
    if "architecture" not in config:
        stated = {CONFIG_KEYS[key]: "files" for key in config.keys() & CONFIG_KEYS}
    if not is_program(module):
        module.register_forward_hook(one_row_an_image)
        module.float().eval()
    code = code_digest(module, name.rpartition(":")[0])
    preprocess = _preprocess_from(config, channels)
    return Network(module, preprocess, name, trained=trained, stated=stated, code=code)


def _timm(name: str, pretrained: bool, channels: int) -> Network:
    try:
        published = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(f"timm: {error}") from error
    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}.{did_you_mean(name, timm.list_models())}")
    credit = None
    if pretrained:
        if not (published and published.has_weights):
            raise InputError(
                f"timm:{name} has no published weights. Pass your own, or --no-pretrained."
            )
        licence = published.license or "not stated"
        credit = f"{published.hf_hub_id or published.url} (licence: {licence})"
    options = {"pretrained": pretrained, **AS_PUBLISHED.get(name.partition(".")[0], {})}
    module = _fetch(timm.create_model, name, credit, in_chans=channels, **options)
    return _stock(module, _preprocess_from(module.pretrained_cfg, channels), f"timm:{name}", credit)


def _torchvision(name: str, pretrained: bool) -> Network:
    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
        raise InputError(f"torchvision has no classifier {name!r}.{did_you_mean(name, known)}")
    weights = torchvision.models.get_model_weights(name).DEFAULT
    credit = f"torchvision's {weights} (licence: see torchvision)" if pretrained else None
    options = {"weights": weights} if pretrained else AS_PUBLISHED.get(name, {})
    module = _fetch(torchvision.models.get_model, name, credit, **options)
    preset = weights.transforms()
    preprocess = Preprocess(
        resize=preset.resize_size[0],
        size=(preset.crop_size[0], preset.crop_size[0]),
        interpolation=preset.interpolation.value,
        mean=preset.mean,
        std=preset.std,
    )
    return _stock(module, preprocess, f"torchvision:{name}", credit)


def _stock(module: nn.Module, preprocess: Preprocess, name: str, credit: str | None) -> Network:
    """Return a library's network, whose preprocessing is certain only for published weights."""
    trained = bool(credit)
    stated = everything("files" if trained else "architecture")
    return Network(module.eval(), preprocess, name, trained=trained, credit=credit, stated=stated)


def _fetch(create: Any, name: str, credit: str | None, **options: Any) -> Any:
    """Call `create`. If `credit` names weights to download, raise DownloadError on any failure."""
    if not credit:
        return create(name, **options)
    progress.say(f"Loading {credit}; it is downloaded on first use.")
    try:
        return create(name, **options)
    except Exception as error:  # The errors of HTTP clients share no narrower base.
        raise DownloadError(
            f"Cannot download the weights of {name}: {error}\n"
            "Check the connection, or pass a checkpoint of your own."
        ) from error


def _builtin(name: str, channels: int) -> Network:
    known = import_module("compress.models").ARCHITECTURES
    if name not in known:
        raise InputError(f"There is no builtin:{name}. The built-in models: {', '.join(known)}.")
    preprocess = _preprocess_from({"input_size": (32, 32), "crop_pct": 1}, channels)
    return _stock(known[name](channels), preprocess, f"builtin:{name}", None)


def from_onnx(file: Path) -> Network:
    """Load an ONNX file as a network, with the preprocessing and labels in its metadata."""
    graph, metadata = read_onnx(file)
    _, channels, *size = graph.input_shape
    module = Interpreter(graph).eval()
    if graph.shell.producer_name == "edge-compress" and metadata.keys() >= {"labels", "preprocess"}:
        preprocess = Preprocess.model_validate_json(metadata["preprocess"])
        labels, stated = tuple(json.loads(metadata["labels"])), everything("files")
        return Network(module, preprocess, str(file), labels, trained=True, stated=stated)

    fixed_size = {"input_size": size} if all(size) else {}
    guessed = _preprocess_from(fixed_size, channels or 3)
    network = Network(module, guessed, str(file), trained=True)
    values = stated_in(metadata) | fixed_size
    if "ultralytics" in f"{metadata.get('author')} {metadata.get('description')}".lower():
        # Ultralytics classifiers take the centre square in 0..1, but their metadata omits that.
        resolution, count = max(values.get("input_size", guessed.size)), guessed.channels
        defaults = {"resize": [resolution], "interpolation": "bilinear", "channel_order": "rgb"}
        values = defaults | {"mean": [0] * count, "std": [1] * count} | values
    return as_stated(network, values, "files")


def _preprocess_from(config: dict[str, Any], channels: int) -> Preprocess:
    """Return the preprocessing in a timm-style config, with ImageNet's defaults for the rest."""
    height, width = config.get("input_size", (224, 224))[-2:]
    crop_share = min(1, config.get("crop_pct", 0.875))
    resize: int | tuple[int, int] = int(height / crop_share), int(width / crop_share)
    if height == width and config.get("crop_mode") != "squash":
        resize = int(height / crop_share)
    stated = {key: config[key] for key in ("interpolation", "mean", "std") if key in config}
    preprocess = Preprocess.model_validate({"resize": resize, "size": (height, width), **stated})
    if channels == preprocess.channels:
        return preprocess
    averages = {key: (round(sum(getattr(preprocess, key)) / 3, 4),) for key in ("mean", "std")}
    return preprocess.model_copy(update=averages)
