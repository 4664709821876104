"""Finding and resizing a network's head, the layer that gives the logits."""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from compress.errors import InputError
from compress.networks.network import Network, runs
from compress.networks.structure import Weighted


def head_name(network: Network) -> str | None:
    """Return the name of the last layer, or None if that layer does not give the logits."""
    for last in network.structure.layers[-1:]:
        if len(network.module.get_parameter(f"{last.name}.weight")) == network.outputs:
            return last.name
    return None


def head_of(network: Network) -> Weighted:
    """Return the layer that gives the logits. Raise InputError if the last layer does not."""
    if (name := head_name(network)) is None:
        raise InputError(
            f"The classes of {network.architecture} cannot be changed, because its last layer does "
            "not give the logits. Build it with one output for each class of the data."
        )
    head = network.module.get_submodule(name)
    assert isinstance(head, Weighted)
    return head


def with_new_head(network: Network, outputs: int) -> Network:
    """Return a copy of the network with a randomly initialised head of `outputs` classes."""
    resized = with_outputs(network, [0] * outputs)
    head_of(resized).reset_parameters()
    return resized


def with_outputs(network: Network, rows: Sequence[int]) -> Network:
    """Return a copy of the network with only these outputs, in this order, and no labels."""
    network = network.copy()
    head = head_of(network)
    for name, tensor in list(head.named_parameters(recurse=False)):
        setattr(head, name, nn.Parameter(tensor.detach()[list(rows)]))
    setattr(head, "out_features" if isinstance(head, nn.Linear) else "out_channels", len(rows))
    resized = replace(network, labels=())
    if not runs(resized):
        raise InputError(
            f"The classes of {network.architecture} cannot be changed, because more than one layer "
            "gives its logits. Build it in a file.py:factory, with one output for each class."
        )
    return resized
