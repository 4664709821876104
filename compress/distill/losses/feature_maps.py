"""MSE between whole feature maps: the term that BCKD adds to KD."""

from torch import Tensor, nn
from torch.nn import functional as F

from compress.config.stages import Distill
from compress.distill.losses import Need, Term
from compress.tasks.task import Task


class FeatureMapLoss(Term):
    """MSE between two maps. If shapes differ, the student's is adapted by a conv and resized."""

    needs = Need.FEATURE_MAPS

    def __init__(self, task: Task, options: Distill, student: Tensor, teacher: Tensor) -> None:
        super().__init__(task, options, student, teacher)
        same = student.shape[1:] == teacher.shape[1:]
        self.adapter = nn.Identity() if same else zeroed_adapter(student, teacher)

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        adapted = self.adapter(student)
        if adapted.shape != teacher.shape:
            adapted = F.interpolate(adapted, teacher.shape[2:], mode="bilinear")
        return F.mse_loss(adapted, teacher)


def zeroed_adapter(student: Tensor, teacher: Tensor) -> nn.Conv2d:
    """Return a 1x1 conv that starts at the teacher's mean, so it sends back no random gradients."""
    adapter = nn.Conv2d(student.shape[1], teacher.shape[1], 1)
    nn.init.zeros_(adapter.weight)
    adapter.bias = nn.Parameter(teacher.mean((0, 2, 3)))
    return adapter
