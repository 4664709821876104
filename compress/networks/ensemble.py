"""Several teachers as one: the mean of their probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compress.errors import InputError
from compress.networks.network import Network


class Ensemble(nn.Module):
    """It takes the first member's input, and gives each other its own size and normalisation."""

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        self.members = nn.ModuleList(member.module for member in members)
        self.task = members[0].task
        self.sizes = [member.preprocess.size for member in members]
        # Softened by this, its output is the mean of the members' softened outputs.
        self.temperature = 1.0
        means, stds = (
            torch.tensor([getattr(member.preprocess, key) for member in members])[..., None, None]
            for key in ("mean", "std")
        )
        self.scales, self.shifts = nn.Buffer(stds[0] / stds), nn.Buffer((means[0] - means) / stds)

    def forward(self, images: Tensor) -> Tensor:
        answers = []
        for at, (member, size) in enumerate(zip(self.members, self.sizes, strict=True)):
            own = images * self.scales[at] + self.shifts[at] if at else images
            if size != self.sizes[0]:
                own = F.interpolate(own, size, mode="bilinear")
            answers.append(member(own))
        return self.task.mean_of(answers, self.temperature)


def ensemble_of(members: Sequence[Network]) -> Network:
    lead = members[0]
    for member in members:
        if (member.labels, member.preprocess.channels) != (lead.labels, lead.preprocess.channels):
            raise InputError(
                f"{member.architecture} and {lead.architecture} differ in their classes, their "
                "order or their colour channels. An ensemble's members must agree on these."
            )
    plain = any(member.layout != lead.layout for member in members)
    return Network(
        Ensemble(members).eval(),
        lead.preprocess,
        " + ".join(member.architecture for member in members),
        lead.labels,
        trained=True,
        credit="; ".join(filter(None, (member.credit for member in members))) or None,
        layout=torch.contiguous_format if plain else lead.layout,
        members=tuple(members),
    )
