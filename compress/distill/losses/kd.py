"""Knowledge distillation on softened outputs (Hinton, Vinyals and Dean, 2015)."""

from torch import Tensor

from compress.distill.losses import Need, Term


class SoftTargetLoss(Term):
    needs = Need.LOGITS

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Return T² KL(teacher ‖ student). T² keeps the gradient's size steady as T changes."""
        temperature = self.options.temperature
        return temperature**2 * self.task.divergence(student, teacher, temperature)
