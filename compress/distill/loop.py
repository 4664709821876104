"""The one training loop, for students and for `teach`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from compress import progress
from compress.data.views import Views
from compress.distill.features import feature_layers, forward
from compress.distill.objective import Objective
from compress.distill.schedule import Schedule, batches
from compress.distill.teacher import Teacher
from compress.errors import StageError
from compress.networks.network import Network
from compress.recipe import Distill


@dataclass(frozen=True)
class Trained:
    network: Network
    losses: list[dict[str, float]]  # each weighted term, at every step


def train(
    student: Network,
    views: Views,
    options: Distill,
    schedule: Schedule,
    teacher: Teacher | None = None,
) -> Trained:
    student = student.copy()
    module = student.module.to(memory_format=student.layout)
    labels = torch.from_numpy(views.split.targets(student.labels))
    layers = feature_layers(student, "student", options)
    # Each round of cutting and training draws other batches.
    seed = views.seed + 2**32 * len(student.plans)
    stream = batches(len(views), teacher.cached if teacher else None, options.batch, seed)

    torch.manual_seed(seed)
    sample = next(stream)
    with torch.no_grad():
        outputs = forward(module, student.render(views, sample), layers)
    objective = Objective(options, outputs, teacher(sample) if teacher else None)
    _start_training(student, options.freeze)
    parameters = [p for p in (*module.parameters(), *objective.parameters()) if p.requires_grad]
    optimiser = _optimiser(parameters, options.weight_decay)

    losses: list[dict[str, float]] = []
    with progress.task("Distilling" if teacher else "Training") as update:
        for rate, batch in zip(schedule, stream, strict=False):
            outputs = forward(module, student.render(views, batch), layers)
            terms = objective(
                outputs, teacher(batch) if teacher else None, labels[batch % len(views)]
            )
            optimiser.zero_grad()
            torch.stack(list(terms.values())).sum().backward()
            if not nn.utils.clip_grad_norm_(parameters, 5.0).isfinite():
                raise StageError(
                    f"Training diverged at step {len(losses) + 1}. Lower the learning_rate, or "
                    "the weights of the loss."
                )
            for group in optimiser.param_groups:
                group["lr"] = rate * options.learning_rate
            optimiser.step()
            losses.append({name: term.item() for name, term in terms.items()})
            update(len(losses) / schedule.steps)
    optimiser.zero_grad()
    module.requires_grad_().eval().to(memory_format=torch.contiguous_format)
    return Trained(replace(student, trained=True), losses)


def _optimiser(parameters: list[nn.Parameter], decay: float) -> torch.optim.Optimizer:
    weights = [parameter for parameter in parameters if parameter.ndim > 1]
    scales_and_biases = [parameter for parameter in parameters if parameter.ndim <= 1]
    groups: list[dict[str, Any]] = [
        {"params": weights},
        {"params": scales_and_biases, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=decay, fused=True)


def _start_training(network: Network, freeze: float) -> None:
    """Only norms and dropout change mode, so auxiliary heads, which pruning never saw, stay off."""
    layers = network.structure.layers
    sizes = np.cumsum([layer.outputs for layer in layers])
    early = layers[: np.searchsorted(sizes, freeze * sizes[-1], side="right")]
    frozen = {name for layer in early for name in (layer.name, layer.norm)}
    network.module.requires_grad_()
    for name, part in network.module.named_modules():
        if name in frozen:
            part.requires_grad_(False)
        elif isinstance(part, _BatchNorm | _DropoutNd):
            part.train()
