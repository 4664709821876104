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
from compress.networks.contract.parts import RESOLUTIONS, Contract
from compress.networks.loading.architectures import from_onnx
from compress.networks.loading.programs import is_program, write_onnx
from compress.networks.network import Network, runs

FIXED_BATCHES = 1, 2, 4, 8, 10, 16, 32, 50, 64, 100, 128


def runnable(network: Network) -> Network | None:
    """Return the network at an input size and layout in which it accepts any batch size.

    Return None if there are none, or if the module is a TorchScript or `torch.export` program.
    """
    if is_program(network.module):
        return None
    for each in _at_each_size(network):
        if _takes_any_batch(each):
            keeps_layout = _runs_channels_last(each)
            return each if keeps_layout else replace(each, layout=torch.contiguous_format)
    converting = network.copy()
    converting.module.register_forward_pre_hook(_to_channels_last)
    return converting if _takes_any_batch(converting) else None


def as_graph(network: Network) -> Network:
    """Convert a program, or a module with a fixed batch size, to an ONNX graph for any batch.

    Raise InputError if it does not run, cannot be exported, or still needs one batch size.
    """
    sized = list(_at_each_size(network))
    # Large batches are slow to try, so they are tried only at the first few sizes.
    trials = [*product(sized, FIXED_BATCHES[:2]), *product(sized[:3], FIXED_BATCHES[2:])]
    for each, batch in trials:
        if _accepts(each, example := _zeros(each, batch)):
            break
    else:
        raise _not_running(network)
    larger = each.at(2 * min(each.preprocess.size))
    any_size = len(sized) > 1 and _accepts(larger, _zeros(larger, batch))
    with TemporaryDirectory() as folder:
        try:
            write_onnx(each.module, example, file := Path(folder, "model.onnx"), any_size)
        except Exception as error:  # The exporters fail in many ways.
            advice = "Give its --input-size." if any_size else "Pass the original nn.Module."
            raise InputError(f"Cannot export {network.architecture}: {error}\n{advice}") from error
        converted = from_onnx(file)
    each = replace(each, module=converted.module, stated={**each.stated, **converted.stated})
    if not runs(each):
        raise InputError(
            f"{network.architecture} runs only on batches of {batch}. Take the batch size from the "
            "input in its forward pass, as in x.view(len(x), -1)."
        )
    return each


def _at_each_size(network: Network) -> Iterator[Network]:
    """Yield the network, and then, unless its input size is stated, copies at common sizes."""
    yield network
    if network.stated.get("input_size") not in ("flags", "files"):
        contract = Contract.of(network)
        for resolution in RESOLUTIONS:
            yield contract.updated({"input_size": [resolution]}).applied_to(network)


def _zeros(network: Network, batch: int) -> Tensor:
    return torch.zeros(batch, network.preprocess.channels, *network.preprocess.size)


@torch.no_grad()
def _accepts(network: Network, images: Tensor) -> bool:
    """Return whether the network runs on these images and gives one row for each."""
    with suppress(Exception):  # The user's code can raise anything.
        output = network.module(images)
        return output.ndim == 2 and len(output) == len(images)
    return False


def _takes_any_batch(network: Network) -> bool:
    return all(_accepts(network, _zeros(network, batch)) for batch in (1, 3))


def _runs_channels_last(network: Network) -> bool:
    """Return whether the network runs in the channels-last layout, where a `view` can fail.

    The filters are converted too, because a grey input alone does not select that layout.
    """
    probe = network.copy()
    with suppress(RuntimeError):  # Tensors of five axes have no such layout.
        probe.module.to(memory_format=torch.channels_last)
        return _accepts(probe, probe.laid_out(_zeros(probe, 2)))
    return False


def _to_channels_last(module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return args[0].contiguous(memory_format=torch.channels_last), *args[1:]


def _not_running(network: Network) -> InputError:
    """Return an error that says why the network fails on its example input."""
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
