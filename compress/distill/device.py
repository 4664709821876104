"""Where training and the teacher run. Networks rest on the CPU, and only copies move."""

from contextlib import AbstractContextManager

import torch

from compress.errors import InputError
from compress.networks.network import Network
from compress.runtime import progress

CPU = torch.device("cpu")


def choose_device(wanted: str, network: Network) -> torch.device:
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


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 where the hardware has it. Unlike float16, it cannot overflow."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda" if native else "cpu", torch.bfloat16, enabled=native)
