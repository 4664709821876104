"""MSE between globally pooled features, which are small enough to cache for any teacher."""

from torch import Tensor, nn
from torch.nn import functional as F

from compress.distill.losses.feature_maps import quiet_adapter


def pool(features: Tensor) -> Tensor:
    return features.mean((2, 3), keepdim=True)


class PooledFeatureLoss(nn.Module):
    """Both sides are standardised, so that one weight suits any pair of networks."""

    def __init__(self, student: Tensor, teacher: Tensor) -> None:
        super().__init__()
        self.spread = pool(teacher).var(0).mean().sqrt().item() + 1e-6
        self.norm = nn.BatchNorm2d(student.shape[1], affine=False)
        self.adapter = quiet_adapter(student, teacher / self.spread)

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        return F.mse_loss(self.adapter(self.norm(pool(student))), pool(teacher) / self.spread)
