"""The training objective: a weighted sum of loss terms. KD, SP and BCKD are sets of weights."""

import torch
from torch import Tensor, nn

from compress.config.stages import Distill
from compress.distill.losses import Need, Outputs, term_named
from compress.tasks.task import Task


class Objective(nn.Module):
    def __init__(
        self,
        task: Task,
        options: Distill,
        student: Outputs,
        teacher: Outputs | None,
        labels: Tensor,
    ) -> None:
        """Build the terms. The last three arguments are a sample batch that gives their shapes."""
        super().__init__()
        self.weights = {name: weight for name, weight in options.loss if weight}
        self.terms = nn.ModuleDict()
        for name in self.weights:
            pairs = _operands((term := term_named(name)).needs, student, teacher, labels)
            self.terms[name] = nn.ModuleList(term(task, options, *pair) for pair in pairs)

    def forward(
        self, student: Outputs, teacher: Outputs | None, labels: Tensor
    ) -> dict[str, Tensor]:
        """Return each term, weighted."""
        values = {}
        for name, weight in self.weights.items():
            pairs = _operands(term_named(name).needs, student, teacher, labels)
            calls = zip(self.terms[name].children(), pairs, strict=True)
            values[name] = weight * torch.stack([term(*pair) for term, pair in calls]).sum()
        return values


def _operands(
    need: Need, student: Outputs, teacher: Outputs | None, labels: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """Return the pairs of tensors that a term with this need compares.

    Layers are paired from the last, since one network may have more stages than the other.
    """
    if need is Need.LABELS:
        return [(student.logits, labels)]
    assert teacher
    if need is Need.LOGITS:
        return [(student.logits, teacher.logits)]
    return list(zip(reversed(student.features), reversed(teacher.features), strict=False))
