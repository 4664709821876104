"""The task's own loss against the labels."""

from torch import Tensor

from compress.distill.losses import Need, Term


class LabelLoss(Term):
    needs = Need.LABELS

    def forward(self, student: Tensor, labels: Tensor) -> Tensor:
        """Return the mean over the batch, in which an image with no label counts as zero."""
        return self.task.label_loss(student, labels) / len(labels)
