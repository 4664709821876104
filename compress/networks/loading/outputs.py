"""Making a model give logits, whatever it was written to give."""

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
LEAST_PROBABILITY = 1e-30
_head_output: ContextVar[Tensor] = ContextVar("head_output")


def one_row_an_image(module: nn.Module, args: Any, output: Any) -> Any:
    """A forward hook that takes the scores out of a record, a tuple or axes of size one."""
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
    """Return the network without its final softmax or sigmoid, as told from its outputs."""
    images = network.example()
    outputs = network.logits(images)
    if not (_are_shares(outputs) or _are_shares(outputs.exp())) or network.outputs == 1:
        return network

    inner = _before_last_activation(network) if network.graph else _ending_at_head(network)
    if inner:
        logits = inner.logits(images)
        for name, activation in FINAL_ACTIVATIONS.items():
            if torch.allclose(activation(logits), outputs, rtol=1e-3, atol=1e-5):
                progress.say(
                    f"The model ends in {name}, which was removed so that it gives logits."
                )
                return inner
    if _are_shares(outputs) and torch.allclose(outputs.sum(1), torch.ones(1), atol=1e-4):
        progress.say("The model gives probabilities, so their logarithms serve as its logits.")
        return _with_logarithm(network)
    return network


def _are_shares(values: Tensor) -> bool:
    return bool(((values >= 0) & (values <= 1 + 1e-5)).all())


def _before_last_activation(network: Network) -> Network | None:
    assert network.graph
    graph = network.graph.copy()
    if not (places := [at for at, node in enumerate(graph.nodes) if node.op in FINAL_ACTIVATIONS]):
        return None
    last = graph.nodes[places[-1]]
    graph.nodes[places[-1]] = Node("Identity", last.inputs, last.outputs)
    return replace(network, module=Interpreter(graph).eval())


def _ending_at_head(network: Network) -> Network | None:
    """Hooks keep the module's own names, and the exporter drops what follows the head."""
    if not (head := head_name(network)):
        return None
    ended = network.copy()
    ended.module.get_submodule(head).register_forward_hook(_remember_output)
    ended.module.register_forward_hook(_give_remembered_output)
    return ended


def _remember_output(head: nn.Module, args: Any, output: Tensor) -> None:
    _head_output.set(output)


def _give_remembered_output(module: nn.Module, args: Any, output: Tensor) -> Tensor:
    logits = _head_output.get()
    return logits.mean((2, 3)) if logits.ndim == 4 else logits.reshape(output.shape)


def _with_logarithm(network: Network) -> Network:
    if not network.graph:
        network = network.copy()
        network.module.register_forward_hook(_logarithm)
        return network
    graph = network.graph.copy()
    graph.makers()[graph.output].outputs[0] = "/probabilities"
    floor = graph.store("/least_probability", LEAST_PROBABILITY)
    graph.nodes += [
        Node("Clip", ["/probabilities", floor], ["/positive"]),
        Node("Log", ["/positive"], [graph.output]),
    ]
    return replace(network, module=Interpreter(graph).eval())


def _logarithm(module: nn.Module, args: Any, output: Tensor) -> Tensor:
    return output.clamp_min(LEAST_PROBABILITY).log()
