"""From a model's name to a module and the preprocessing that it expects."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import timm
import torchvision
from torch import nn

from compress import progress
from compress.data.preprocess import Preprocess
from compress.errors import DownloadError, InputError, did_you_mean
from compress.networks.huggingface import from_transformers
from compress.networks.interpreter import Interpreter
from compress.networks.network import Network
from compress.networks.onnx_file import read_onnx
from compress.networks.own import from_factory, lent
from compress.recipe import MODEL_FORMS

# torchvision builds these one way with published weights and another way without.
AS_PUBLISHED = {
    "googlenet": {"transform_input": True, "aux_logits": False, "init_weights": False},
    "inception_v3": {"transform_input": True, "init_weights": False},
}


def build(name: str, pretrained: bool, channels: int | None = None) -> Network:
    if name.lower().endswith(".onnx"):
        return _onnx(Path(name).expanduser().resolve())
    origin, _, item = name.partition(":") if name.startswith("hf:") else name.rpartition(":")
    if not origin or not item:
        hint = f" Did you mean 'timm:{name}'?" if timm.is_model(name) else ""
        raise InputError(f"{name!r} is not a model. Name one as {MODEL_FORMS}.{hint}")
    if origin == "timm":
        network = _timm(item, pretrained, channels or 3)
    elif origin == "torchvision":
        network = _torchvision(item, pretrained)
    elif origin == "builtin":
        network = _builtin(item, channels or 3)
    elif origin == "hf":
        network = from_transformers(item, pretrained)
    elif origin == "python":
        module, trained = lent(item)
        network = _users_own(module, name, trained and pretrained)
    else:
        origin = str(Path(origin).expanduser().resolve()) if origin.endswith(".py") else origin
        module, trained = from_factory(origin, item)
        network = _users_own(module, f"{origin}:{item}", trained)
    if origin not in ("timm", "torchvision", "builtin"):
        network.module.register_forward_hook(_only_logits)
    network.module.float().eval()
    return network


def _only_logits(module: nn.Module, args: Any, output: Any) -> Any:
    """From a model that answers with a record or a tuple."""
    if isinstance(output, Mapping):
        return output.get("logits")
    return output[0] if isinstance(output, tuple | list) else None


def _users_own(module: nn.Module, name: str, trained: bool) -> Network:
    first = next((part for part in module.modules() if isinstance(part, nn.Conv2d)), None)
    channels = 1 if first and first.in_channels == 1 else 3
    config = getattr(module, "pretrained_cfg", {})
    return Network(module, _described(config, channels), name, trained=trained, assumed=not config)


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
        credit = (
            f"{published.hf_hub_id or published.url} (licence: {published.license or 'not stated'})"
        )
    module = _fetch(timm.create_model, name, credit, pretrained=pretrained, in_chans=channels)
    preprocess = _described(module.pretrained_cfg, channels)
    return Network(module, preprocess, f"timm:{name}", trained=pretrained, credit=credit)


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
    return Network(module, preprocess, f"torchvision:{name}", trained=pretrained, credit=credit)


def _fetch(create: Any, name: str, credit: str | None, **options: Any) -> Any:
    if not credit:
        return create(name, **options)
    progress.say(f"Loading {credit}; it is downloaded on first use.")
    try:
        return create(name, **options)
    except OSError as error:
        raise DownloadError(
            f"Cannot download the weights of {name}: {error}\n"
            "Check the connection, or pass a checkpoint of your own."
        ) from error


def _builtin(name: str, channels: int) -> Network:
    known = import_module("compress.models").ARCHITECTURES
    if name not in known:
        raise InputError(f"There is no builtin:{name}. The built-in models: {', '.join(known)}.")
    preprocess = _described({"input_size": (32, 32), "crop_pct": 1}, channels)
    return Network(known[name](channels), preprocess, f"builtin:{name}", assumed=True)


def _onnx(file: Path) -> Network:
    graph, stated = read_onnx(file)
    _, channels, *size = graph.input_shape
    guessed = _described({"input_size": size} if all(size) else {}, channels or 3)
    preprocess = Preprocess.model_validate(stated.get("preprocess", guessed))
    labels = tuple(stated.get("labels", ()))
    return Network(
        Interpreter(graph).eval(), preprocess, str(file), labels, trained=True, assumed=not stated
    )


def _described(config: dict[str, Any], channels: int) -> Preprocess:
    """Preprocessing from a config in timm's form, with ImageNet's habits where it is silent."""
    height, width = config.get("input_size", (224, 224))[-2:]
    resize = tuple(int(side / min(1, config.get("crop_pct", 0.875))) for side in (height, width))
    keeps_aspect = height == width and config.get("crop_mode") != "squash"
    stated = {key: config[key] for key in ("interpolation", "mean", "std") if key in config}
    preprocess = Preprocess.model_validate(
        {"resize": resize[0] if keeps_aspect else resize, "size": (height, width), **stated}
    )
    if channels == preprocess.channels:
        return preprocess
    averages = {key: (round(sum(getattr(preprocess, key)) / 3, 4),) for key in ("mean", "std")}
    return preprocess.model_copy(update=averages)
