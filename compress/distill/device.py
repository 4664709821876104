"""Where training and the teacher run. Networks rest on the CPU, and only copies move."""

from contextlib import AbstractContextManager

import torch

from compress import progress
from compress.errors import InputError

CPU = torch.device("cpu")


def choose_device(wanted: str) -> torch.device:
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
    progress.say(f"Training on {device}.")
    return device


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 where the hardware has it. Unlike float16, it cannot overflow."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda" if native else "cpu", torch.bfloat16, enabled=native)
