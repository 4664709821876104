"""One weighted sum of loss terms. KD, SP and BCKD are settings of its weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compress.data.splits import NO_TARGET
from compress.distill.features import Outputs, pair_features
from compress.distill.losses.feature_maps import FeatureMapLoss
from compress.distill.losses.kd import soft_target_loss
from compress.distill.losses.logits import logit_loss
from compress.distill.losses.pooled_features import PooledFeatureLoss
from compress.distill.losses.sp import similarity_loss
from compress.recipe import Distill

ADAPTED = {"feature_maps": FeatureMapLoss, "pooled_features": PooledFeatureLoss}


class Objective(nn.Module):
    """It owns the adapters, so they train with the student and never reach its file."""

    def __init__(self, options: Distill, student: Outputs, teacher: Outputs | None) -> None:
        """`student` and `teacher` are a sample batch, which gives the adapters their shapes."""
        super().__init__()
        self.weights = {term: weight for term, weight in options.loss if weight}
        self.temperature = options.temperature
        pairs = pair_features(student, teacher) if teacher else []
        self.adapted = nn.ModuleDict(
            {
                term: nn.ModuleList(loss(*pair) for pair in pairs)
                for term, loss in ADAPTED.items()
                if term in self.weights
            }
        )

    def forward(
        self, student: Outputs, teacher: Outputs | None, labels: Tensor
    ) -> dict[str, Tensor]:
        """Each term, weighted."""
        return {t: w * self._term(t, student, teacher, labels) for t, w in self.weights.items()}

    def _term(self, term: str, student: Outputs, teacher: Outputs | None, labels: Tensor) -> Tensor:
        if term == "labels":
            total = F.cross_entropy(student.logits, labels, ignore_index=NO_TARGET, reduction="sum")
            return total / len(labels)
        assert teacher
        if term == "kd":
            return soft_target_loss(student.logits, teacher.logits, self.temperature)
        if term == "logits":
            return logit_loss(student.logits, teacher.logits)
        pairs = pair_features(student, teacher)
        if term == "sp":
            return torch.stack([similarity_loss(*pair) for pair in pairs]).sum()
        losses = zip(self.adapted[term].children(), pairs, strict=True)
        return torch.stack([loss(*pair) for loss, pair in losses]).sum()
