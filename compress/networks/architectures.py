"""From a model's name to a module and the preprocessing that it expects."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import cache
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

import timm
import torchvision
from torch import nn
from torch._dynamo import OptimizedModule
from torch.nn.parallel import DistributedDataParallel

from compress import progress
from compress.data.preprocess import Preprocess
from compress.errors import DownloadError, InputError, did_you_mean
from compress.networks.huggingface import from_transformers
from compress.networks.interpreter import Interpreter
from compress.networks.network import Network
from compress.networks.onnx_file import read_onnx
from compress.recipe import MODEL_FORMS

# torchvision builds these one way with published weights and another way without.
AS_PUBLISHED = {
    "googlenet": {"transform_input": True, "aux_logits": False, "init_weights": False},
    "inception_v3": {"transform_input": True, "init_weights": False},
}
_modules: ContextVar[dict[str, nn.Module] | None] = ContextVar("modules", default=None)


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
        network = _lent(item, pretrained)
    else:
        network = _users_own(origin, item)
    if origin not in ("timm", "torchvision", "builtin"):
        network.module.register_forward_hook(_only_logits)
    network.module.float().eval()
    return network


@contextmanager
def lending(modules: dict[str, nn.Module]) -> Iterator[None]:
    """While inside, `python:NAME` builds a copy of one of these."""
    token = _modules.set(modules)
    try:
        yield
    finally:
        _modules.reset(token)


def _lent(name: str, pretrained: bool) -> Network:
    if (module := (_modules.get() or {}).get(name)) is None:
        raise InputError(
            f"The {name} was an nn.Module given in Python, which no file can name. Give it to "
            "compress.run again, or build it in a file.py:factory."
        )
    while isinstance(module, nn.DataParallel | DistributedDataParallel | OptimizedModule):
        module = next(module.children())
    module = deepcopy(module).cpu()
    variances = [v for key, v in module.named_buffers() if key.endswith("running_var")]
    trained = pretrained and (not variances or any((each != 1).any() for each in variances))
    return Network(module, _guessed_preprocess(module), f"python:{name}", trained=trained)


def _only_logits(module: nn.Module, args: Any, output: Any) -> Any:
    """From a model that answers with a record or a tuple."""
    if isinstance(output, Mapping):
        return output.get("logits")
    return output[0] if isinstance(output, tuple | list) else None


def _guessed_preprocess(module: nn.Module) -> Preprocess:
    first = next((part for part in module.modules() if isinstance(part, nn.Conv2d)), None)
    channels = 1 if first and first.in_channels == 1 else 3
    return _described(getattr(module, "pretrained_cfg", {}), channels)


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
    return Network(known[name](channels), preprocess, f"builtin:{name}")


def _onnx(file: Path) -> Network:
    graph, stated = read_onnx(file)
    _, channels, *size = graph.input_shape
    guessed = _described({"input_size": size} if all(size) else {}, channels or 3)
    preprocess = Preprocess.model_validate(stated.get("preprocess", guessed))
    labels = tuple(stated.get("labels", ()))
    return Network(Interpreter(graph).eval(), preprocess, str(file), labels, trained=True)


def _users_own(origin: str, factory: str) -> Network:
    if origin.endswith(".py"):
        origin = str(Path(origin).expanduser().resolve())
    try:
        with _imported(origin) as code:
            module, again = getattr(code, factory)(), getattr(code, factory)()
    except Exception as error:  # The user's code can raise anything.
        raise InputError(
            f"Cannot build {origin}:{factory}: {type(error).__name__}: {error}\n"
            f"A factory takes no arguments and returns an nn.Module. Name a model as {MODEL_FORMS}."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{origin}:{factory} returned {type(module).__name__}, not an nn.Module.")
    # Random weights differ from one build to the next; those that a factory loads do not.
    pairs = zip(module.parameters(), again.parameters(), strict=True)
    trained = any(one.equal(other) and one.ndim > 1 and one.std() > 0 for one, other in pairs)
    return Network(module, _guessed_preprocess(module), f"{origin}:{factory}", trained=trained)


@contextmanager
def _imported(origin: str) -> Iterator[ModuleType]:
    """Import as Python runs a script: what lies beside the file, or in this folder, is found."""
    file = Path(origin)
    folder = str(file.parent if origin.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    try:
        yield (
            _run_file(file, file.read_bytes()) if origin.endswith(".py") else import_module(origin)
        )
    finally:
        sys.path.remove(folder)


@cache
def _run_file(file: Path, content: bytes) -> ModuleType:
    """Once for each content, so that its classes stay the same classes."""
    spec = util.spec_from_file_location(f"_users_{file.stem}", file)
    assert spec and spec.loader  # Any path that ends in .py has both.
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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
