"""Logit matching, which is what KD becomes at a high temperature."""

from torch import Tensor


def logit_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """½ ‖z − v‖² on zero-mean logits, the mean over the batch."""
    gap = student.float() - teacher.float()
    return (gap - gap.mean(1, keepdim=True)).square().sum(1).mean() / 2
