"""Loading a named model with its weights, as its files and the user's flags describe it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from compress.config.model import ModelOptions
from compress.errors import InputError
from compress.networks.contract.parts import Contract, as_stated, everything
from compress.networks.custom_head import find_custom_head
from compress.networks.head import head_name, with_new_head
from compress.networks.loading.architectures import build
from compress.networks.loading.checkpoint import Checkpoint, load_strictly, read_checkpoint, unwrap
from compress.networks.loading.outputs import giving_logits
from compress.networks.loading.running import as_graph, runnable
from compress.networks.loading.saved import WEIGHTS, SavedNetwork, fingerprint, read_description
from compress.networks.loading.stated import stated_in
from compress.networks.network import Network
from compress.networks.plan import Plan
from compress.runtime import progress


def load(name: str, options: ModelOptions, pretrained: bool = True) -> Network:
    """Return the named model, with its weights loaded and any final activation removed.

    Preprocessing and class names come from `options` first, then from the model's files, and last
    from the architecture's defaults.
    """
    flags = options.model_dump(include={*Contract.model_fields, "classes"}, exclude_none=True)
    flags |= {"input_size": options.input_size} if options.input_size else {}
    checkpoint = read_checkpoint(options.weights) if options.weights else None
    in_files = _stated_by(checkpoint) if checkpoint else {}
    if (folder := Path(name).expanduser()).is_dir():
        network = _from_folder(folder)
    else:
        channels = len(options.mean) if options.mean else _channels_in(checkpoint)
        network = build(name, pretrained and not checkpoint, channels)
    if len(in_files.get("mean", ())) > network.preprocess.channels:
        del in_files["mean"], in_files["std"]
    known = network.labels
    network = as_stated(as_stated(network, in_files, "files"), flags, "flags")

    if running := runnable(network):
        network = running
    if checkpoint and options.weights:
        state = unwrap(checkpoint.state, network.module)
        if running:
            network = _with_head_of(state, network)
        used = {layer.name for layer in network.structure.layers} if running else set()
        load_strictly(network.module, state, options.weights, used)
        network = replace(network, trained=True, unfitted_head=False)
    network = giving_logits(network if running else as_graph(network))
    network = as_stated(network, {k: flags[k] for k in flags.keys() & {"head_activation"}}, "flags")
    _note_overruled(in_files, flags, network)

    for names in filter(None, (options.classes, in_files.get("classes"), network.labels, known)):
        if len(set(names)) == len(names) == network.outputs:
            return replace(network, labels=tuple(names))
        if options.classes:
            raise InputError(
                f"--classes must give {network.outputs} different names, one an output."
            )
    return replace(network, labels=())


def _stated_by(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the model options that a checkpoint's settings state."""
    stated = stated_in(checkpoint.settings)
    # Some tutorials save the width of the head's input under the name `input_size`.
    widths = {tensor.shape[1] for tensor in checkpoint.state.values() if tensor.ndim == 2}
    if any(size in widths and size >= 512 for size in stated.get("input_size", ())):
        del stated["input_size"]
    return stated


def _channels_in(checkpoint: Checkpoint | None) -> int | None:
    """Return 1 if the checkpoint has a conv that reads one channel, and none that reads three."""
    tensors = checkpoint.state.values() if checkpoint else ()
    widths = {each.shape[1] for each in tensors if each.ndim == 4}
    return 1 if 1 in widths and 3 not in widths else None


def _note_overruled(in_files: dict[str, Any], flags: dict[str, Any], network: Network) -> None:
    """Add a note if the user's flags override different values in the checkpoint."""
    contract = Contract.of(network)
    parts = {key: in_files[key] for key in in_files.keys() & flags.keys() & set(contract.parts)}
    saved = contract.updated(parts)
    if differing := [part for part in saved.differences(contract) if part in parts]:
        progress.note(
            f"The checkpoint states {saved.flags(differing)}, but you gave "
            f"{contract.flags(differing)}, which was used."
        )


def _with_head_of(state: dict[str, Tensor], network: Network) -> Network:
    """Return the network with a last layer, or a whole head, that fits the checkpoint's."""
    if not (name := head_name(network)):
        return network
    if head := find_custom_head(state, network.module, name):
        stated = {key: by for key, by in network.stated.items() if key != "head_activation"}
        rebuilt = replace(network.with_plan(Plan(head=head)), stated=stated)
        if not _only_resized(state, network, name) and runnable(rebuilt):
            return rebuilt
    weight = state.get(f"{name}.weight")
    resized = weight is not None and len(weight) != network.outputs
    return with_new_head(network, len(state[f"{name}.weight"])) if resized else network


def _only_resized(state: dict[str, Tensor], network: Network, head: str) -> bool:
    """Return whether `state` has all the network's tensors, with only the head's shape changed."""
    own = {key: tensor.shape for key, tensor in network.module.state_dict().items() if tensor.ndim}
    return all(
        key in state and (state[key].shape == shape or key.startswith(f"{head}."))
        for key, shape in own.items()
    )


def _from_folder(folder: Path) -> Network:
    """Load a network that `teach` or `run` saved. Raise InputError if its code has changed."""
    saved = read_description(folder)
    network = build(saved.architecture, pretrained=False, channels=saved.preprocess.channels)
    for plan in saved.plans:
        network = network.with_plan(plan)
    network = replace(network, preprocess=saved.preprocess, stated=everything("files"))
    if not (running := runnable(network)):
        raise _code_changed(folder, saved)
    state = read_checkpoint(folder / WEIGHTS).state
    network = _with_head_of(state, running)
    used = {layer.name for layer in network.structure.layers}
    load_strictly(network.module, state, folder / WEIGHTS, used)
    _migrate(network, saved)
    with progress.watched_by(progress.Watcher()):
        network = giving_logits(replace(network, trained=True, unfitted_head=False))
    expected = np.array(saved.fingerprint)
    tolerance = 1e-3 * abs(expected).max(initial=0)
    if saved.fingerprint and not np.allclose(fingerprint(network), expected, 0, tolerance):
        raise _code_changed(folder, saved)
    return replace(network, labels=saved.labels, credit=saved.credit)


def _code_changed(folder: Path, saved: SavedNetwork) -> InputError:
    return InputError(
        f"{folder} no longer gives the answers that it gave when it was written, so the code of "
        f"{saved.architecture} has changed. Restore that code, or pass {folder / 'model.onnx'} if "
        "it is a float model, or train again."
    )


@torch.no_grad()
def _migrate(network: Network, saved: SavedNetwork) -> None:
    """Adjust, in place, the weights of an older format so that they give their original outputs.

    Before format 4, FBNet-C was built with PyTorch's default BatchNorm epsilon unless it had
    published weights.
    """
    if saved.format < 4 and saved.architecture.startswith("timm:fbnetc_100") and not saved.credit:
        for part in network.module.modules():
            if isinstance(part, nn.BatchNorm2d) and part.running_var is not None:
                part.running_var += 1e-5 - part.eps
