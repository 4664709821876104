"""Making a model give logits, even if it was written to give probabilities or a tuple."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from compress.graph.editing import Node
from compress.networks.head import head_name
from compress.networks.interpreter import Interpreter
from compress.networks.network import Network
from compress.runtime import progress

# The activations that end classifiers, by the names of their ONNX operators.
FINAL_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Softmax": lambda x: x.softmax(1),
    "LogSoftmax": lambda x: x.log_softmax(1),
    "Sigmoid": torch.sigmoid,
}
MIN_PROBABILITY = 1e-30
_head_output: ContextVar[Tensor] = ContextVar("head_output")


def one_row_an_image(module: nn.Module, args: Any, output: Any) -> Any:
    """Return a module's output as batch x classes. This is a forward hook.

    The scores are taken out of a mapping or a tuple, and axes of size one are removed.
    """
    if isinstance(output, Mapping):
        output = output.get("logits", output)
    if isinstance(output, tuple | list):
        output = output[0]
    if isinstance(output, Tensor) and output.ndim == 1:  # `squeeze()` took away an axis.
        return output.reshape(len(args[0]), -1)
    if isinstance(output, Tensor) and output.ndim > 2 and max(output.shape[2:]) == 1:
        return output.flatten(1)
    return output


def giving_logits(network: Network) -> Network:
    """Return the network without its final softmax or sigmoid, if its outputs show one.

    If the network gives probabilities and no activation can be removed, a logarithm is appended.
    """
    images = network.example()
    outputs = network.logits(images)
    if not (_in_unit_range(outputs) or _in_unit_range(outputs.exp())) or network.outputs == 1:
        return network

    inner = _before_last_activation(network) if network.graph else _ending_at_head(network)
    if inner:
        logits = inner.logits(images)
        for name, activation in FINAL_ACTIVATIONS.items():
            if torch.allclose(activation(logits), outputs, rtol=1e-3, atol=1e-5):
                progress.say(f"The model ends in {name}, which was removed to get its logits.")
                return inner
    if _in_unit_range(outputs) and torch.allclose(outputs.sum(1), torch.ones(1), atol=1e-4):
        progress.say("The model gives probabilities, so their logarithms serve as its logits.")
        return _with_logarithm(network)
    return network


def _in_unit_range(values: Tensor) -> bool:
    return bool(((values >= 0) & (values <= 1 + 1e-5)).all())


def _before_last_activation(network: Network) -> Network | None:
    """Return the ONNX network without its last softmax or sigmoid, or None if it has neither."""
    assert network.graph
    graph = network.graph.copy()
    if not (places := [at for at, node in enumerate(graph.nodes) if node.op in FINAL_ACTIVATIONS]):
        return None
    last = graph.nodes[places[-1]]
    graph.nodes[places[-1]] = Node("Identity", last.inputs, last.outputs)
    return replace(network, module=Interpreter(graph).eval())


def _ending_at_head(network: Network) -> Network | None:
    """Return a copy that gives its head's output, or None if it has no recognisable head.

    Hooks are used because they keep the names of the submodules. The exporter drops whatever is
    computed after the head.
    """
    if not (head := head_name(network)):
        return None
    truncated = network.copy()
    truncated.module.get_submodule(head).register_forward_hook(_remember_output)
    truncated.module.register_forward_hook(_give_remembered_output)
    return truncated


def _remember_output(head: nn.Module, args: Any, output: Tensor) -> None:
    _head_output.set(output)


def _give_remembered_output(module: nn.Module, args: Any, output: Tensor) -> Tensor:
    logits = _head_output.get()
    return logits.mean((2, 3)) if logits.ndim == 4 else logits.reshape(output.shape)


def _with_logarithm(network: Network) -> Network:
    """Return a copy of the network that gives the logarithm of its outputs."""
    if not network.graph:
        network = network.copy()
        network.module.register_forward_hook(_logarithm)
        return network
    graph = network.graph.copy()
    graph.producers()[graph.output].outputs[0] = "/probabilities"
    floor = graph.store("/least_probability", MIN_PROBABILITY)
    graph.nodes += [
        Node("Clip", ["/probabilities", floor], ["/positive"]),
        Node("Log", ["/positive"], [graph.output]),
    ]
    return replace(network, module=Interpreter(graph).eval())


def _logarithm(module: nn.Module, args: Any, output: Tensor) -> Tensor:
    return output.clamp_min(MIN_PROBABILITY).log()
