"""MSE between globally pooled features, which are small enough to cache for any teacher."""

from torch import Tensor, nn
from torch.nn import functional as F

from compress.config.stages import Distill
from compress.distill.losses import Need, Term
from compress.distill.losses.feature_maps import zeroed_adapter
from compress.tasks.task import Task


def pool(features: Tensor) -> Tensor:
    return features.mean((2, 3), keepdim=True)


class PooledFeatureLoss(Term):
    """MSE between standardised pooled features, so that one weight suits any two networks."""

    needs = Need.POOLED_FEATURES

    def __init__(self, task: Task, options: Distill, student: Tensor, teacher: Tensor) -> None:
        super().__init__(task, options, student, teacher)
        self.std = pool(teacher).var(0).mean().sqrt().item() + 1e-6
        self.norm = nn.BatchNorm2d(student.shape[1], affine=False)
        self.adapter = zeroed_adapter(student, teacher / self.std)

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        return F.mse_loss(self.adapter(self.norm(pool(student))), pool(teacher) / self.std)
