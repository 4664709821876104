"""Reading checkpoints without running code, and loading them strictly."""

import pickle
import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from compress.errors import InputError, some

State = dict[str, Tensor]
CONTAINERS = ("state_dict", "model_state_dict", "model", "net")
WRAPPER = re.compile(r"(module|model|_orig_mod)\.")


def read_checkpoint(file: Path) -> State:
    if not file.is_file():
        raise InputError(f"There is no weights file {file}.")
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        with torch.serialization.safe_globals([Namespace]):
            saved: Any = torch.load(file, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        SafetensorError,
        RuntimeError,
        EOFError,
        LookupError,
        OSError,
    ) as error:
        raise InputError(
            f"{file} is damaged, or holds more than tensors, and unpickling could run code. "
            "If it is a whole model that you trust, save its weights alone: "
            "torch.save(model.state_dict(), 'weights.pt')"
        ) from error
    while isinstance(saved, Mapping):
        if saved and all(isinstance(value, Tensor) for value in saved.values()):
            return dict(saved)
        saved = next((saved[key] for key in CONTAINERS if key in saved), None)
    raise InputError(f"{file} holds no state dict, at its top or under {some(CONTAINERS)}.")


def unwrap(state: State, module: nn.Module) -> State:
    """Strip the prefixes that DataParallel, Lightning and torch.compile add to every key."""
    expected = module.state_dict().keys()
    while not expected & state.keys() and state and all(WRAPPER.match(key) for key in state):
        state = {key.split(".", 1)[1]: tensor for key, tensor in state.items()}
    return state


def load_strictly(module: nn.Module, state: State, origin: Path) -> None:
    expected = module.state_dict()
    # Old checkpoints lack BatchNorm's step counter, which inference never reads.
    state = {k: v for k, v in expected.items() if k.endswith("num_batches_tracked")} | state
    faults = {
        "missing": [key for key in expected if key not in state],
        "unexpected": [key for key in state if key not in expected],
        "wrong shape": [k for k in state if k in expected and state[k].shape != expected[k].shape],
        "not finite": [key for key, tensor in state.items() if not tensor.isfinite().all()],
    }
    if any(faults.values()):
        found = "".join(f"\n  {fault}: {some(keys)}" for fault, keys in faults.items() if keys)
        raise InputError(
            f"The weights in {origin} do not fit the model:{found}\n"
            "Name the architecture that they were saved from."
        )
    expected.update(state)  # This mapping carries the layers' versions, which some insist on.
    module.load_state_dict(expected)
