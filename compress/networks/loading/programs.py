"""Loading and exporting programs, which are models saved by TorchScript or `torch.export`."""

import warnings
import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn

from compress.errors import InputError

TORCHSCRIPT, EXPORTED = "TorchScript", "torch.export"


def program_kind(file: Path) -> str | None:
    """Return the kind of program that the file holds, if it holds one."""
    if not (file.is_file() and zipfile.is_zipfile(file)):
        return None
    with zipfile.ZipFile(file) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
    if "constants.pkl" in names:
        return TORCHSCRIPT
    return EXPORTED if names & {"archive_format", "serialized_exported_program.json"} else None


def read_program(file: Path) -> nn.Module:
    """Load a TorchScript or `torch.export` file. Raise InputError if PyTorch cannot."""
    kind = program_kind(file)
    try:
        with warnings.catch_warnings(action="ignore"):
            if kind == TORCHSCRIPT:
                return torch.jit.load(file, map_location="cpu").eval()
            return torch.export.load(file).module()
    except Exception as error:  # PyTorch's loaders fail in many ways.
        raise InputError(
            f"Cannot load {file} as a {kind} model: {error}\nSave it again with this PyTorch."
        ) from error


def is_program(module: nn.Module) -> bool:
    """Return whether the module contains TorchScript, or came from `torch.export`."""
    if isinstance(module, torch.fx.GraphModule):
        return any(str(node.target).startswith("aten.") for node in module.graph.nodes)
    return any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())


def write_onnx(module: nn.Module, example: Tensor, file: Path, any_size: bool) -> None:
    """Export a module as it runs on `example`, with a dynamic height and width if `any_size`.

    TorchScript and traced modules go through PyTorch's older exporter, which alone can read them.
    """
    with warnings.catch_warnings(action="ignore"):
        if isinstance(module, torch.fx.GraphModule):
            torch.onnx.export(module, (example,), file, verbose=False)
            return
        if not isinstance(module, torch.jit.ScriptModule):
            module = torch.jit.trace(module.eval(), example)
        free = {"images": {2: "height", 3: "width"}} if any_size else None
        options = {"input_names": ["images"], "dynamic_axes": free, "opset_version": 17}
        torch.onnx.export(module.eval(), (example,), file, dynamo=False, **options)  # type: ignore[arg-type]
