"""Similarity-preserving distillation (Tung and Mori, 2019)."""

import torch
from torch import Tensor
from torch.nn import functional as F


def similarity_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """‖G_t − G_s‖²_F / b². The two activations need only their batch size in common."""
    return F.mse_loss(_similarities(student), _similarities(teacher))


def _similarities(activation: Tensor) -> Tensor:
    # In half precision the inner products of a whole feature map overflow.
    with torch.autocast(activation.device.type, enabled=False):
        flat = activation.flatten(1).float()
        return F.normalize(flat @ flat.T, p=2, dim=1)
