"""Serialising a stage's resulting network for the cache, relative to the stage's input."""

from dataclasses import replace
from typing import Any

from compress.data.preprocess import Preprocess
from compress.networks.network import Network
from compress.networks.plan import Plan


def pack(result: Network, base: Network) -> dict[str, Any]:
    """Return the plans, settings and weights that `unpack` needs to turn `base` into `result`."""
    return {
        "plans": [plan.model_dump_json() for plan in result.plans[len(base.plans) :]],
        "preprocess": result.preprocess.model_dump_json(),
        "flags": {"trained": result.trained, "unfitted_head": result.unfitted_head},
        "state": result.module.state_dict(),
    }


def unpack(packed: dict[str, Any], base: Network) -> Network:
    """Rebuild the network that `pack` stored, from the same `base` network."""
    network = base
    for plan in packed["plans"]:
        network = network.with_plan(Plan.model_validate_json(plan))
    network = network.copy()
    network.module.load_state_dict(packed["state"])
    preprocess = Preprocess.model_validate_json(packed["preprocess"])
    return replace(network, preprocess=preprocess, **packed["flags"])
