"""A network on disk: tensors in safetensors, everything else in JSON, and no pickle."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError
from safetensors.torch import save

from compress.data.preprocess import Preprocess
from compress.errors import InputError
from compress.networks.network import Network
from compress.shrink.plan import Plan

DESCRIPTION = "network.json"
WEIGHTS = "weights.safetensors"


class Description(BaseModel):
    format: Literal[1, 2, 3] = 3  # Earlier ones are the same, with fewer keys in a plan.
    architecture: str
    labels: tuple[str, ...]
    preprocess: Preprocess
    credit: str | None = None
    plans: tuple[Plan, ...] = ()


def network_files(network: Network) -> dict[str, bytes]:
    """None for a network that no name builds again."""
    if network.graph or network.members:
        return {}
    description = Description.model_validate(network, from_attributes=True)
    # Cloned, because safetensors refuses tensors that share memory.
    state = {key: value.contiguous().clone() for key, value in network.module.state_dict().items()}
    return {DESCRIPTION: description.model_dump_json().encode(), WEIGHTS: save(state)}


def read_description(folder: Path) -> Description:
    try:
        return Description.model_validate_json((folder / DESCRIPTION).read_bytes())
    except FileNotFoundError:
        raise InputError(
            f"{folder} has no {DESCRIPTION}. Name a folder that teach or run has finished."
        ) from None
    except ValidationError as error:
        raise InputError(
            f"{folder / DESCRIPTION} is damaged, or from a newer edge-compress: {error}"
        ) from error
