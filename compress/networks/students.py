"""Making another network fit to be a teacher's student."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import filter as matching
from pathlib import Path

import torch

from compress.errors import InputError, did_you_mean
from compress.networks.classes import match_classes
from compress.networks.head import with_new_head
from compress.networks.load import load
from compress.networks.network import Network, runs
from compress.recipe import ModelOptions


def load_student(
    name: str, teacher: Network, weights: Path | None = None, pretrained: bool = True, seed: int = 0
) -> Network:
    """A new network sees pictures framed as the teacher's are, and no larger."""
    torch.manual_seed(seed)  # Its random weights must not depend on what was built before it.
    student = load(name, ModelOptions(weights=weights), pretrained)
    if not (student.labels or weights):
        side = min(*student.preprocess.size, *teacher.preprocess.size)
        framing = teacher.preprocess.at(side).model_dump(include={"resize", "size"})
        reframed = replace(
            student.at(side), preprocess=student.preprocess.model_copy(update=framing)
        )
        student = reframed if runs(reframed) else student  # Some take one size only.
    return with_labels(student, teacher.labels)


def with_labels(network: Network, labels: Sequence[str]) -> Network:
    """The network with exactly these outputs: its own if it has them, or else a new head."""
    matched = match_classes(network, labels) if network.trained and not network.blank_head else None
    if matched and matched.labels == tuple(labels):
        return matched
    if network.outputs != len(labels):
        network = with_new_head(network, len(labels))
    return replace(network, labels=tuple(labels), blank_head=network.trained)


def protected(network: Network, patterns: Sequence[str]) -> Network:
    """The network with these modules, named or matched by `*`, safe from any cut."""
    modules = [name for name, _ in network.module.named_modules() if name]
    for pattern in patterns:
        if not matching(modules, pattern):
            raise InputError(
                f"protect: {network.architecture} has no module {pattern!r}; `edge-compress "
                f"inspect` lists its layers.{did_you_mean(pattern, modules)}"
            )
    return replace(
        network, protected=tuple(n for each in patterns for n in matching(modules, each))
    )
