"""The device that training and the teacher run on. Networks stay on the CPU; only copies move."""

from contextlib import AbstractContextManager

import torch

from compress.errors import InputError
from compress.networks.network import Network
from compress.runtime import progress

CPU = torch.device("cpu")


def choose_device(wanted: str, network: Network) -> torch.device:
    """Return the device to train on, after checking that the network runs there.

    Raise InputError if a device that the user named is missing or fails. `auto` falls back to the
    CPU.
    """
    present = torch.accelerator.current_accelerator(check_available=True)
    device = (present or CPU) if wanted == "auto" else torch.device(wanted)
    if device.type == "cpu":
        return device
    found = torch.accelerator.device_count() if present and present.type == device.type else 0
    if (device.index or 0) >= found:
        raise InputError(
            f"--device {wanted}: PyTorch finds {found} {device.type} devices here. "
            "Leave the option out, or pass --device cpu."
        )
    try:
        if not network.graph:  # An ONNX teacher stays on the CPU.
            network.copy().module.to(device)(network.example().to(device))
    except Exception as error:  # The user's code can raise anything.
        problem = f"{network.architecture} does not run on {device}: {error}"
        if wanted != "auto":
            raise InputError(
                f"{problem}\nMake its tensors buffers, or pass --device cpu."
            ) from error
        progress.note(f"{problem} The CPU trained instead.")
        return CPU
    progress.say(f"Training on {device}.")
    return device


def mixed_precision(device: torch.device, on_cpu: bool = False) -> AbstractContextManager[object]:
    """Return a context that uses bfloat16 on a GPU that has it, and on a CPU if `on_cpu`."""
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.autocast("cuda", torch.bfloat16)
    return torch.autocast("cpu", torch.bfloat16, enabled=on_cpu and device.type == "cpu")
