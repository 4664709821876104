"""The one training loop, for students and for `teach`."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from compress import progress
from compress.data.views import Views
from compress.distill.adjustments import Adjustment, adjusted, adjustments_for
from compress.distill.device import CPU, mixed_precision
from compress.distill.features import feature_layers, forward
from compress.distill.muon import Muon, suits_muon
from compress.distill.norms import NORM_IMAGES
from compress.distill.objective import Objective
from compress.distill.schedule import Schedule, batches
from compress.distill.teacher import Teacher
from compress.errors import StageError
from compress.journal import Step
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
    device: torch.device = CPU,
    step: Step | None = None,
) -> Trained:
    layers = feature_layers(student, "student", options)
    labels = torch.from_numpy(views.split.targets(student.labels))
    # Each round of cutting and training draws other batches.
    seed = views.seed + 2**32 * len(student.plans)
    stream = batches(len(views), teacher.cached if teacher else None, options.batch, seed)
    torch.manual_seed(seed)

    module = student.copy().module.to(device).to(memory_format=student.layout)
    sample = next(stream)
    with torch.no_grad():
        outputs = forward(module, student.render(views, sample).to(device), layers)
    objective = Objective(options, outputs, teacher(sample) if teacher else None).to(device)
    adjustments = _start_training(module, student, options.freeze, views, device)
    trainable = nn.ModuleList([module, objective, *adjustments])
    parameters = [parameter for parameter in trainable.parameters() if parameter.requires_grad]
    optimisers = _optimisers(parameters, adjustments, options.weight_decay)

    stateful: list[nn.Module | torch.optim.Optimizer] = [trainable, *optimisers]

    def answer(images: Tensor) -> Any:
        return functional_call(module, adjusted(adjustments), images, tie_weights=False)

    def state() -> dict[str, Any]:
        return {
            "tensors": [part.state_dict() for part in stateful],
            "random": torch.get_rng_state(),
            "steps": schedule.steps,
            "losses": losses,
        }

    losses: list[dict[str, float]] = []
    if saved := step and step.resumed():
        for part, tensors in zip(stateful, saved["tensors"], strict=True):
            part.load_state_dict(tensors)
        torch.set_rng_state(saved["random"])
        losses, schedule.steps = saved["losses"], saved["steps"]
        schedule.taken = len(losses)
        stream = islice(stream, len(losses), None)
    with progress.task("Distilling" if teacher else "Training") as update:
        for rate, batch in zip(schedule, stream, strict=False):
            with mixed_precision(device):
                outputs = forward(module, student.render(views, batch).to(device), layers, answer)
            truth = labels[batch % len(views)].to(device)
            terms = objective(outputs, teacher(batch) if teacher else None, truth)
            torch.stack(list(terms.values())).sum().backward()
            if not nn.utils.clip_grad_norm_(parameters, 5.0).isfinite():
                raise StageError(
                    f"Training diverged at step {len(losses) + 1}. Lower the learning_rate, or "
                    "the weights of the loss."
                )
            for optimiser in optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = rate * options.learning_rate
                optimiser.step()
                optimiser.zero_grad()
            losses.append({name: term.item() for name, term in terms.items()})
            update(len(losses) / schedule.steps)
            if step:
                step.save_if_due(state)
    with torch.no_grad():
        for name, tensor in adjusted(adjustments).items():
            module.get_parameter(name).copy_(tensor)
    module.requires_grad_().eval().cpu().to(memory_format=torch.contiguous_format)
    return Trained(replace(student, module=module, trained=True), losses)


def _optimisers(
    parameters: list[nn.Parameter], adjustments: list[Adjustment], decay: float
) -> list[torch.optim.Optimizer]:
    matrices = [each.weight_change for each in adjustments if suits_muon(each.weight_change)]
    taken = set(matrices)
    weights = [weight for weight in parameters if weight.ndim > 1 and weight not in taken]
    scales_and_biases = [parameter for parameter in parameters if parameter.ndim <= 1]
    groups: list[dict[str, Any]] = [
        {"params": weights},
        {"params": scales_and_biases, "weight_decay": 0.0},
    ]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=decay, fused=True)
    return [adam, Muon(matrices)]


def _start_training(
    module: nn.Module, network: Network, freeze: float, views: Views, device: torch.device
) -> list[Adjustment]:
    """Only norms and dropout change mode, so auxiliary heads, which pruning never saw, stay off."""
    layers = network.structure.layers
    sizes = np.cumsum([layer.outputs for layer in layers])
    first = np.searchsorted(sizes, freeze * sizes.max(initial=0), side="right")
    frozen = {name for layer in layers[:first] for name in (layer.name, layer.norm)}
    module.requires_grad_()
    bare = [layer.name for layer in layers[first:] if not (layer.norm or layer.shared)]
    adjustments = []
    if network.folded:
        images = network.render(views, range(NORM_IMAGES)).to(device)
        adjustments = adjustments_for(module, bare, images)
    for name, part in module.named_modules():
        if name in frozen:
            part.requires_grad_(False)
        elif isinstance(part, _BatchNorm | _DropoutNd):
            part.train()
    return adjustments
