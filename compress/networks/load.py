"""From what the user names to a network with its weights."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from compress.data.preprocess import Preprocess
from compress.errors import InputError
from compress.networks.architectures import build
from compress.networks.checkpoint import load_strictly, read_checkpoint, unwrap
from compress.networks.head import head_name, with_new_head
from compress.networks.network import Network, runs
from compress.networks.saved import WEIGHTS, read_description
from compress.recipe import ModelOptions


def load(name: str, options: ModelOptions, pretrained: bool = True) -> Network:
    weights = options.weights
    if (folder := Path(name).expanduser()).is_dir():
        network = _rebuild(folder)
        weights = weights or folder / WEIGHTS
    else:
        channels = len(options.mean) if options.mean else None
        network = build(name, pretrained and not weights, channels)
    if options.input_size:
        network = network.at(options.input_size)
    network = replace(network, preprocess=_as_stated(network.preprocess, options))
    if options.mean or options.std or folder.is_dir():
        network = replace(network, assumed=False)
    require_runs(network)
    if not _runs_channels_last(network):
        network = replace(network, layout=torch.contiguous_format)
    if weights:
        network = _with_weights(network, weights)
    if options.classes:
        if len(set(options.classes)) != network.outputs or len(options.classes) != network.outputs:
            raise InputError(
                f"--classes must give {network.outputs} different names, one an output."
            )
        network = replace(network, labels=tuple(options.classes))
    return network


def _runs_channels_last(network: Network) -> bool:
    """A `view` of a feature map does not. A grey input has no layout, but the filters do."""
    trial = network.copy()
    with suppress(RuntimeError):  # Tensors of five axes have no such layout.
        trial.module.to(memory_format=torch.channels_last)
        return runs(trial, torch.channels_last)
    return False


def require_runs(network: Network) -> None:
    try:
        network.structure  # noqa: B018 (reading it runs the network)
    except Exception as error:  # The user's code can raise anything.
        shape = " x ".join(map(str, network.example().shape[1:]))
        raise InputError(
            f"{network.architecture} does not run on images of {shape}: {error}\n"
            "Give the --input-size, --mean and --std that it was trained with."
        ) from error


def _rebuild(folder: Path) -> Network:
    saved = read_description(folder)
    network = build(saved.architecture, pretrained=False, channels=saved.preprocess.channels)
    for plan in saved.plans:
        network = network.cut(plan)
    return replace(network, preprocess=saved.preprocess, labels=saved.labels, credit=saved.credit)


def _as_stated(preprocess: Preprocess, options: ModelOptions) -> Preprocess:
    stated = options.model_dump(include={"resize", "interpolation"}, exclude_none=True)
    if resize := stated.get("resize"):
        stated["resize"] = resize[0] if len(resize) == 1 else tuple(resize)
    preprocess = preprocess.model_copy(update=stated)
    if any(np.less(preprocess.resized(1, 1), preprocess.size)):
        raise InputError(f"--resize must be at least the input size, {preprocess.size}.")
    mean, std = options.mean or preprocess.mean, options.std or preprocess.std
    if len(mean) != len(std) or len(mean) not in (1, 3):
        raise InputError("--mean and --std each take three values, or one for a grey model.")
    return preprocess.model_copy(update={"mean": tuple(mean), "std": tuple(std)})


def _with_weights(network: Network, file: Path) -> Network:
    state = unwrap(read_checkpoint(file), network.module)
    head = state.get(f"{head_name(network)}.weight")
    if head is not None and len(head) != network.outputs:
        labels = network.labels if len(network.labels) == len(head) else ()
        network = replace(with_new_head(network, len(head)), labels=labels)
    load_strictly(network.module, state, file, {layer.name for layer in network.structure.layers})
    return replace(network, trained=True, blank_head=False)
