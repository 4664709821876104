"""Reading checkpoints without running code, and loading them strictly."""

import pickle
import re
import zipfile
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from compress.errors import InputError, some
from compress.networks.loading.programs import program_kind
from compress.runtime import progress
from compress.runtime.paths import utf8_path

State = dict[str, Tensor]
# Averaged weights come first, as they do when timm loads its own checkpoints.
AVERAGED = ("state_dict_ema", "model_ema")
CONTAINERS = (*AVERAGED, "state_dict", "model_state_dict", "model_state", "model", "net", "weights")
AUXILIARY = re.compile(r"(aux\d*|AuxLogits)\.")  # heads that only training runs
DAMAGED = pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, LookupError, OSError


class Checkpoint(NamedTuple):
    """A checkpoint's state dict, and the settings that were saved with it."""

    state: State
    settings: Mapping[str, Any]  # whatever was saved beside the weights


class _Placeholder:
    """A harmless substitute for any class or function that a checkpoint names."""

    attributes: Any = None

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, attributes: Any) -> None:
        self.attributes = attributes


def read_checkpoint(file: Path) -> Checkpoint:
    """Read the weights and settings in a file, without running any code that it names.

    Raise InputError if the file is missing or damaged, or holds no state dict.
    """
    if not file.is_file():
        raise InputError(f"There is no weights file {file}.")
    if kind := program_kind(file):
        raise InputError(
            f"{file} is a whole {kind} model. Pass it as --teacher, with no --weights. To prune "
            "it, save the original module's state_dict() instead."
        )
    whole_model = InputError(
        f"{file} is damaged, or holds more than tensors, and unpickling could run code. If it is "
        "a whole model that you trust, save its weights alone: "
        "torch.save(model.state_dict(), 'weights.pt')"
    )
    read = _read_safetensors if file.suffix.lower() == ".safetensors" else _unpickle
    try:
        saved = read(file)
    except (*DAMAGED, ValueError, TypeError) as error:
        raise whole_model from error
    settings: dict[str, Any] = {}
    while isinstance(saved, Mapping):
        if saved and all(isinstance(value, Tensor) for value in saved.values()):
            return Checkpoint(without_masks(saved), settings)
        key = next((k for k in CONTAINERS if isinstance(saved.get(k), Mapping | _Placeholder)), "")
        if key in AVERAGED:
            progress.note(f"The averaged weights in {file.name}, `{key}`, were used.")
        settings |= {name: _plain(value) for name, value in saved.items() if name not in CONTAINERS}
        saved = saved.get(key)
    if isinstance(saved, _Placeholder):
        raise whole_model
    raise InputError(f"{file} holds no state dict, at its top or under {some(CONTAINERS, 9)}.")


def without_masks(state: Mapping[str, Tensor]) -> State:
    """Multiply in the masks that `torch.nn.utils.prune` keeps beside the original weights."""
    plain = dict(state)
    for name in (key.removesuffix("_orig") for key in state if key.endswith("_orig")):
        if f"{name}_mask" in state:
            plain[name] = plain.pop(f"{name}_orig") * plain.pop(f"{name}_mask")
    return plain


def _plain(setting: Any) -> Any:
    """Return a namespace of settings as a dict, and any other value unchanged."""
    if isinstance(setting, _Placeholder):
        return setting.attributes
    return vars(setting) if isinstance(setting, Namespace) else setting


def _read_safetensors(file: Path) -> dict[str, Any]:
    with utf8_path(file) as path, safe_open(path, "pt") as opened:
        return {"metadata": opened.metadata(), "state_dict": load_file(path)}


def _unpickle(file: Path) -> Any:
    """Load a pickled checkpoint safely, with placeholders for objects of unknown classes."""
    serialization = torch.serialization
    named = serialization.get_unsafe_globals_in_checkpoint(file) if zipfile.is_zipfile(file) else []
    placeholders: list[Any] = [(_placeholder_class(name), name) for name in named]
    with serialization.safe_globals(placeholders or [Namespace]):
        return torch.load(file, map_location="cpu", weights_only=True)


def _placeholder_class(name: str) -> type:
    """Return a harmless class to unpickle in place of the named one.

    PyTorch's safe loader fills only the dict types that it knows, so a mapping class is made to
    construct an OrderedDict.
    """
    is_mapping = name.lower().endswith("dict")
    members: dict[str, Any] = {"__new__": lambda *_: OrderedDict()} if is_mapping else {}
    return type(name, (_Placeholder,), members)


def unwrap(state: State, module: nn.Module) -> State:
    """Strip what DataParallel, torch.compile and a Lightning module put before the keys."""
    expected = module.state_dict().keys()
    state = {key.replace("_orig_mod.", ""): tensor for key, tensor in state.items()}
    first = next(iter(expected), "")
    prefixes = [key.removesuffix(first) for key in state if f".{key}".endswith(f".{first}")]
    for prefix in sorted(prefixes, key=len):
        # A vector outside the prefix may be a loss's class weights, but a matrix is a layer.
        outside = [tensor for key, tensor in state.items() if not key.startswith(prefix)]
        if all(tensor.ndim <= 1 for tensor in outside):
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
    return state


def load_strictly(module: nn.Module, state: State, file: Path, used: set[str]) -> None:
    """Load `state` into the module. Raise InputError if a tensor is missing, extra or invalid.

    BatchNorm's counters need not match. Nor need an auxiliary head, unless it contains one of the
    `used` layers, which are those that run in inference.
    """
    heads = {head[0] for key in (*state, *module.state_dict()) if (head := AUXILIARY.match(key))}
    unused = tuple(each for each in heads if not any(f"{name}.".startswith(each) for name in used))
    expected = module.state_dict()

    def is_ignored(key: str) -> bool:
        fits = key in expected and key in state and state[key].shape == expected[key].shape
        return not fits and (key.endswith("num_batches_tracked") or key.startswith(unused))

    state = {key: tensor for key, tensor in state.items() if not is_ignored(key)}
    state |= {key: tensor for key, tensor in expected.items() if is_ignored(key)}
    problems = {
        "missing": [key for key in expected if key not in state],
        "unexpected": [key for key in state if key not in expected],
        "wrong shape": [k for k in state if k in expected and state[k].shape != expected[k].shape],
        "not finite": [key for key, tensor in state.items() if not tensor.isfinite().all()],
    }
    if any(problems.values()):
        found = "".join(
            f"\n  {problem}: {some(keys)}" for problem, keys in problems.items() if keys
        )
        raise InputError(
            f"The weights in {file} do not fit the model:{found}\n"
            "Name the architecture that they were saved from. If you changed it, build it in a "
            "factory, and pass that as net.py:make."
        )
    expected.update(state)  # This mapping carries the layers' versions, which some require.
    module.load_state_dict(expected)
