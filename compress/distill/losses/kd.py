"""Knowledge distillation on softened outputs (Hinton, Vinyals and Dean, 2015)."""

from torch import Tensor
from torch.nn import functional as F


def soft_target_loss(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """T² KL(p ‖ q), the mean over the batch. T² keeps the gradient's size steady as T changes."""
    log_q, log_p = ((logits.float() / temperature).log_softmax(1) for logits in (student, teacher))
    return temperature**2 * F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)
