"""Keeping a stage's network in the cache, as its difference from the one that it was given."""

from dataclasses import replace
from typing import Any

from compress.data.preprocess import Preprocess
from compress.networks.network import Network
from compress.networks.plan import Plan


def pack(result: Network, given: Network) -> dict[str, Any]:
    return {
        "plans": [plan.model_dump_json() for plan in result.plans[len(given.plans) :]],
        "preprocess": result.preprocess.model_dump_json(),
        "flags": {"trained": result.trained, "blank_head": result.blank_head},
        "state": result.module.state_dict(),
    }


def unpack(packed: dict[str, Any], given: Network) -> Network:
    network = given
    for plan in packed["plans"]:
        network = network.with_plan(Plan.model_validate_json(plan))
    network = network.copy()
    network.module.load_state_dict(packed["state"])
    preprocess = Preprocess.model_validate_json(packed["preprocess"])
    return replace(network, preprocess=preprocess, **packed["flags"])
