"""Similarity-preserving distillation (Tung and Mori, 2019)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from compress.distill.losses import Need, Term


class SimilarityLoss(Term):
    needs = Need.FEATURE_MAPS

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Return ‖G_t − G_s‖²_F / b². The two activations need only their batch size in common."""
        return F.mse_loss(_similarities(student), _similarities(teacher))


def _similarities(activation: Tensor) -> Tensor:
    # In half precision the inner products of a whole feature map overflow.
    with torch.autocast(activation.device.type, enabled=False):
        flat = activation.flatten(1).float()
        return F.normalize(flat @ flat.T, p=2, dim=1)
