"""Muon (Jordan et al., 2024): momentum, made nearly orthogonal so that rare directions learn too.

PyTorch's own takes no conv filters, and works in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
ITERATIONS = 4
QUINTIC = 3.4445, -4.775, 2.0315  # drives every singular value towards 1
STEP = 0.4  # a weight's typical move, in learning rates
NARROWEST, WIDEST = 8, 192  # Wider matrices cost more to orthogonalise than a step gains.


def suits_muon(weight: Tensor) -> bool:
    """Return whether this is a conv weight of a size that is worth orthogonalising."""
    is_conv = weight.ndim == 4 and min(weight.shape[:2]) >= NARROWEST
    return is_conv and min(weight.flatten(1).shape) <= WIDEST


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        weights = list(weights)
        super().__init__([{"params": weights}], {"lr": 0.0})
        for weight in weights:
            self.state[weight]["momentum"] = torch.zeros_like(weight)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None:
                momentum = self.state[weight]["momentum"]
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                move = orthogonalised(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                size = STEP * group["lr"] * max(move.shape) ** 0.5
                weight.sub_(move.reshape(weight.shape), alpha=size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values moved near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
