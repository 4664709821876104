"""Single-label classification: one logit for each class, and the largest is the answer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from compress.data.splits import UNLABELLED, Split
from compress.errors import InputError, some
from compress.tasks.task import NO_TARGET, Task

if TYPE_CHECKING:
    from torch import Generator, Tensor

CLOSE_LEAD = 3  # the largest gap between the top two logits that counts as a close decision


class Classification(Task):
    def targets(self, split: Split) -> np.ndarray:
        position = {label: at for at, label in enumerate(self.labels)} | {UNLABELLED: NO_TARGET}
        if unknown := sorted(set(split.names) - position.keys()):
            raise InputError(
                f"The model has no class named {some(unknown)}; its classes are "
                f"{some(self.labels)}. Name the class folders as the model does."
            )
        return np.array([position[name] for name in split.names], dtype=np.int64)

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(1)

    def right(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.answers(outputs) == targets

    def names(self, outputs: np.ndarray) -> list[str]:
        return [self.labels[answer] for answer in self.answers(outputs)]

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        exponents = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return exponents / exponents.sum(axis=1, keepdims=True)

    def expected_drop(self, outputs: np.ndarray, exact: np.ndarray) -> float:
        # For small noise in a calibrated model, the loss of top-1 is half the KL divergence.
        p, q = self.probabilities(exact.astype(float)), self.probabilities(outputs.astype(float))
        return 50 * float((p * np.log((p + 1e-30) / (q + 1e-30))).sum(1).mean())

    def label_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, targets, ignore_index=NO_TARGET, reduction="sum")

    def divergence(self, outputs: Tensor, teacher: Tensor, temperature: float) -> Tensor:
        from torch.nn.functional import kl_div

        log_q, log_p = ((each.float() / temperature).log_softmax(1) for each in (outputs, teacher))
        return kl_div(log_q, log_p, reduction="batchmean", log_target=True)

    def mean_of(self, members: list[Tensor], temperature: float) -> Tensor:
        from torch import stack

        log_p = stack([(each / temperature).log_softmax(1) for each in members])
        return temperature * (log_p.logsumexp(0) - math.log(len(members)))

    def fisher_direction(self, outputs: Tensor, random: Generator, close: bool = False) -> Tensor:
        logits = outputs.detach()
        if close:
            first, second = logits.topk(2).values.split(1, dim=1)
            logits = logits * (CLOSE_LEAD / (first - second)).clamp(max=1)
        p = logits.softmax(1)
        direction = p.sqrt() * p.new_empty(p.shape).normal_(generator=random).sign()
        return direction - p * direction.sum(1, keepdim=True)
