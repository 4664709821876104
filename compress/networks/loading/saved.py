"""A network on disk: tensors in safetensors, everything else in JSON, and no pickle."""

import json
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel
from safetensors.torch import save

from compress.data.preprocess import Preprocess
from compress.errors import InputError
from compress.networks.network import Network
from compress.networks.plan import Plan

DESCRIPTION = "network.json"
WEIGHTS = "weights.safetensors"


class SavedNetwork(BaseModel):
    """The contents of network.json, from which a module is rebuilt before its weights load."""

    format: Literal[1, 2, 3, 4] = 4  # Earlier ones are the same, with fewer keys.
    architecture: str
    labels: tuple[str, ...]
    preprocess: Preprocess
    credit: str | None = None
    plans: tuple[Plan, ...] = ()
    fingerprint: tuple[float, ...] = ()  # See the function of this name.


def network_files(network: Network) -> dict[str, bytes]:
    """Return the files that store the network, by name.

    The result is empty for an ONNX graph or an ensemble, which no architecture name can rebuild.
    """
    if network.graph or network.members:
        return {}
    description = SavedNetwork.model_validate(network, from_attributes=True)
    description.fingerprint = fingerprint(network)
    # The tensors are cloned because safetensors refuses tensors that share memory.
    state = {key: value.contiguous().clone() for key, value in network.module.state_dict().items()}
    return {DESCRIPTION: json.dumps(description.model_dump()).encode(), WEIGHTS: save(state)}


def fingerprint(network: Network) -> tuple[float, ...]:
    """Return the network's first logits on a fixed pattern, to detect later code changes.

    The pattern uses no random generator, so it is the same in every version of PyTorch.
    """
    shape = network.example().shape
    pattern = torch.arange(shape.numel(), dtype=torch.float64).pow(1.3).sin().view(shape)
    return tuple(network.logits(pattern.float())[:, :8].flatten().tolist())


def read_description(folder: Path) -> SavedNetwork:
    """Read the folder's network.json. Raise InputError if it is missing or invalid."""
    try:
        return SavedNetwork.model_validate(json.loads((folder / DESCRIPTION).read_bytes()))
    except FileNotFoundError:
        raise InputError(
            f"{folder} has no {DESCRIPTION}. Name a folder that teach or run has finished."
        ) from None
    except ValueError as error:
        raise InputError(
            f"{folder / DESCRIPTION} is damaged, or from a newer edge-compress: {error}"
        ) from error
