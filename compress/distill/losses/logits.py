"""Logit matching, which is what KD becomes at a high temperature."""

from torch import Tensor

from compress.distill.losses import Need, Term


class LogitLoss(Term):
    needs = Need.LOGITS

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Return ½ ‖z − v‖² on zero-mean logits, as the mean over the batch."""
        gap = student.float() - teacher.float()
        return (gap - gap.mean(1, keepdim=True)).square().sum(1).mean() / 2
