"""MSE between whole feature maps: the term that BCKD adds to KD."""

from torch import Tensor, nn
from torch.nn import functional as F


class FeatureMapLoss(nn.Module):
    """Where shapes differ, the student's map goes through a learned adapter and is resized."""

    def __init__(self, student: Tensor, teacher: Tensor) -> None:
        super().__init__()
        same = student.shape[1:] == teacher.shape[1:]
        self.adapter = nn.Identity() if same else quiet_adapter(student, teacher)

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        adapted = self.adapter(student)
        if adapted.shape != teacher.shape:
            adapted = F.interpolate(adapted, teacher.shape[2:], mode="bilinear")
        return F.mse_loss(adapted, teacher)


def quiet_adapter(student: Tensor, teacher: Tensor) -> nn.Conv2d:
    """A 1x1 conv that starts at the teacher's mean, so it sends the student no random gradients."""
    adapter = nn.Conv2d(student.shape[1], teacher.shape[1], 1)
    nn.init.zeros_(adapter.weight)
    adapter.bias = nn.Parameter(teacher.mean((0, 2, 3)))
    return adapter
