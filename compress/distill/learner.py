"""A student in training, with its optimisers, and one training step."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from compress.config.stages import Distill
from compress.data.views import Views
from compress.distill.adjustments import adjusted, adjustments_for
from compress.distill.device import mixed_precision
from compress.distill.features import feature_layers, forward
from compress.distill.losses import Outputs
from compress.distill.muon import Muon, suits_muon
from compress.distill.norms import NORM_IMAGES
from compress.distill.objective import Objective
from compress.networks.network import Network

LARGEST_GRADIENT = 5.0


class Batch(NamedTuple):
    images: Tensor
    labels: Tensor
    teacher: Outputs | None


class Learner(nn.Module):
    """A copy of the student, together with its loss and its optimisers."""

    def __init__(self, student: Network, views: Views, options: Distill, sample: Batch) -> None:
        """Build on the device of `sample`, which also gives the adapters their shapes."""
        super().__init__()
        device = sample.images.device
        self.options = options
        self.layers = feature_layers(student, "student", options)
        self.student = student.copy().module.to(device).to(memory_format=student.layout)
        with torch.no_grad():
            outputs = forward(self.student, sample.images, self.layers)
        objective = Objective(student.task, options, outputs, sample.teacher, sample.labels)
        self.objective = objective.to(device)

        layers = student.structure.layers
        sizes = np.cumsum([layer.outputs for layer in layers])
        first = np.searchsorted(sizes, options.freeze * sizes.max(initial=0), side="right")
        self.student.requires_grad_()
        self.adjustments = []
        if student.folded:
            bare = [layer.name for layer in layers[first:] if not (layer.norm or layer.shared)]
            images = student.render(views, range(NORM_IMAGES)).to(device)
            self.adjustments = adjustments_for(self.student, bare, images)
        self._registered = nn.ModuleList(self.adjustments)
        self._start_training({name for each in layers[:first] for name in (each.name, each.norm)})
        self.optimisers = self._optimisers()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return each term of the loss, weighted."""

        def answer(images: Tensor) -> Any:
            tensors = adjusted(self.adjustments)
            return functional_call(self.student, tensors, images, tie_weights=False)

        with mixed_precision(batch.images.device):
            outputs = forward(self.student, batch.images, self.layers, answer)
        return self.objective(outputs, batch.teacher, batch.labels)

    def improve(self, terms: dict[str, Tensor], rate: float) -> bool:
        """Take one step at `rate` times the peak learning rate.

        Return False, and take no step, if the gradient is not finite.
        """
        torch.stack(list(terms.values())).sum().backward()
        if not nn.utils.clip_grad_norm_(self._trainable, LARGEST_GRADIENT).isfinite():
            return False
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate * self.options.learning_rate
            optimiser.step()
            optimiser.zero_grad()
        return True

    def snapshot(self) -> list[dict[str, Any]]:
        """Return the state that `restore` needs to resume training."""
        return [self.state_dict(), *(optimiser.state_dict() for optimiser in self.optimisers)]

    def restore(self, snapshot: list[dict[str, Any]]) -> None:
        self.load_state_dict(snapshot[0])
        for optimiser, state in zip(self.optimisers, snapshot[1:], strict=True):
            optimiser.load_state_dict(state)

    @torch.no_grad()
    def finished(self) -> nn.Module:
        """Merge the adjustments into the weights, and return the module on the CPU in eval mode."""
        for name, tensor in adjusted(self.adjustments).items():
            self.student.get_parameter(name).copy_(tensor)
        return self.student.requires_grad_().eval().cpu().to(memory_format=torch.contiguous_format)

    def _start_training(self, frozen: set[str | None]) -> None:
        """Freeze the named modules, and put the other norms and dropouts in training mode.

        No other module changes mode, so auxiliary heads, which are never pruned, stay off.
        """
        for name, part in self.student.named_modules():
            if name in frozen:
                part.requires_grad_(False)
            elif isinstance(part, _BatchNorm | _DropoutNd):
                part.train()
        self._trainable = [each for each in self.parameters() if each.requires_grad]

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        """Return Muon for the adjustments that suit it, and AdamW for all other parameters."""
        changes = [each.weight_change for each in self.adjustments]
        matrices = dict.fromkeys(filter(suits_muon, changes))
        decayed = [each for each in self._trainable if each.ndim > 1 and each not in matrices]
        vectors = [each for each in self._trainable if each.ndim <= 1]
        no_decay: dict[str, Any] = {"params": vectors, "weight_decay": 0.0}
        groups = [{"params": decayed}, no_decay]
        decay = self.options.weight_decay
        adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=decay, fused=True)
        return [adam, Muon(matrices)]
