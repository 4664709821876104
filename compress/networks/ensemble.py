"""An ensemble of teachers, whose prediction is the mean of their probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compress.errors import InputError
from compress.networks.network import Network


class Ensemble(nn.Module):
    """A module that runs several networks on one batch and averages their probabilities.

    The batch is preprocessed for the first member, and is resized and renormalised for the others.
    The output, softened by `temperature`, equals the mean of the members' softened outputs.
    """

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        self.members = nn.ModuleList(member.module for member in members)
        self.task = members[0].task
        self.sizes = [member.preprocess.size for member in members]
        self.temperature = 1.0
        means = torch.tensor([member.preprocess.mean for member in members])[..., None, None]
        stds = torch.tensor([member.preprocess.std for member in members])[..., None, None]
        self.scales, self.shifts = nn.Buffer(stds[0] / stds), nn.Buffer((means[0] - means) / stds)

    def forward(self, images: Tensor) -> Tensor:
        logits = []
        for at, (member, size) in enumerate(zip(self.members, self.sizes, strict=True)):
            own = images * self.scales[at] + self.shifts[at] if at else images
            if size != self.sizes[0]:
                own = F.interpolate(own, size, mode="bilinear")
            logits.append(member(own))
        return self.task.mean_of(logits, self.temperature)


def ensemble_of(members: Sequence[Network]) -> Network:
    """Return the members as one network. Raise InputError if their classes or channels differ."""
    first = members[0]
    for member in members:
        if (member.labels, member.preprocess.channels) != (first.labels, first.preprocess.channels):
            raise InputError(
                f"{member.architecture} and {first.architecture} differ in their classes, their "
                "order or their colour channels. An ensemble's members must agree on these."
            )
    layouts_differ = any(member.layout != first.layout for member in members)
    return Network(
        Ensemble(members).eval(),
        first.preprocess,
        " + ".join(member.architecture for member in members),
        first.labels,
        trained=True,
        credit="; ".join(filter(None, (member.credit for member in members))) or None,
        layout=torch.contiguous_format if layouts_differ else first.layout,
        members=tuple(members),
    )
