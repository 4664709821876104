"""Finding the input size, batch size and memory layout with which a user's module runs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from compress.errors import InputError
from compress.networks.contract.parts import SIDES, Contract
from compress.networks.loading.architectures import from_onnx
from compress.networks.loading.programs import is_program, write_onnx
from compress.networks.network import Network, runs

FIXED_BATCHES = 1, 2, 4, 8, 10, 16, 32, 50, 64, 100, 128


def runnable(network: Network) -> Network | None:
    """Return the network at a size and layout in which it takes any batch, if there are any."""
    if is_program(network.module):
        return None
    for each in _at_each_size(network):
        if _takes_any_batch(each):
            return (
                each if _runs_channels_last(each) else replace(each, layout=torch.contiguous_format)
            )
    needy = network.copy()
    needy.module.register_forward_pre_hook(_to_channels_last)
    return needy if _takes_any_batch(needy) else None


def as_graph(network: Network) -> Network:
    """Return a program, or a module that needs one batch size, as an ONNX graph that takes any."""
    sized = list(_at_each_size(network))
    # Large batches are slow to try, so they are tried only at the first few sizes.
    trials = [*product(sized, FIXED_BATCHES[:2]), *product(sized[:3], FIXED_BATCHES[2:])]
    for each, batch in trials:
        if _answers(each, example := _zeros(each, batch)):
            break
    else:
        raise _not_running(network)
    larger = each.at(2 * min(each.preprocess.size))
    any_size = len(sized) > 1 and _answers(larger, _zeros(larger, batch))
    with TemporaryDirectory() as folder:
        try:
            write_onnx(each.module, example, file := Path(folder, "model.onnx"), any_size)
        except Exception as error:  # The exporters fail in many ways.
            cure = "Give its --input-size." if any_size else "Pass the original nn.Module."
            raise InputError(f"Cannot export {network.architecture}: {error}\n{cure}") from error
        converted = from_onnx(file)
    each = replace(each, module=converted.module, stated={**each.stated, **converted.stated})
    if not runs(each):
        raise InputError(
            f"{network.architecture} runs only on batches of {batch}. Take the batch size from the "
            "input in its forward pass, as in x.view(len(x), -1)."
        )
    return each


def _at_each_size(network: Network) -> Iterator[Network]:
    yield network
    if network.stated.get("input_size") not in ("flags", "files"):
        contract = Contract.of(network)
        for side in SIDES:
            yield contract.updated({"input_size": [side]}).applied_to(network)


def _zeros(network: Network, batch: int) -> Tensor:
    return torch.zeros(batch, network.preprocess.channels, *network.preprocess.size)


@torch.no_grad()
def _answers(network: Network, images: Tensor) -> bool:
    with suppress(Exception):  # The user's code can raise anything.
        output = network.module(images)
        return output.ndim == 2 and len(output) == len(images)
    return False


def _takes_any_batch(network: Network) -> bool:
    return all(_answers(network, _zeros(network, batch)) for batch in (1, 3))


def _runs_channels_last(network: Network) -> bool:
    """A `view` of a feature map fails in that layout. A grey input has none, but filters do."""
    trial = network.copy()
    with suppress(RuntimeError):  # Tensors of five axes have no such layout.
        trial.module.to(memory_format=torch.channels_last)
        return _answers(trial, trial.laid_out(_zeros(trial, 2)))
    return False


def _to_channels_last(module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return args[0].contiguous(memory_format=torch.channels_last), *args[1:]


def _not_running(network: Network) -> InputError:
    example = network.example()
    try:
        network.module(example)
        cause: object = "it must return one tensor of logits, batch x classes"
    except Exception as error:  # The user's code can raise anything.
        cause = error
    shape = " x ".join(map(str, example.shape[1:]))
    return InputError(
        f"{network.architecture} does not run on images of {shape}: {cause}\nGive the "
        "--input-size that it was trained with, as one side or as height,width. A single --mean "
        "and --std make the images grey."
    )
