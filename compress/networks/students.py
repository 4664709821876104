"""Making another network fit to be a teacher's student."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import filter as matching
from pathlib import Path

import torch

from compress.config.model import ModelOptions
from compress.config.recipe import Recipe
from compress.errors import InputError, did_you_mean
from compress.networks.classes import match_classes
from compress.networks.head import with_new_head
from compress.networks.loading.load import load
from compress.networks.network import Network, runs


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


def named_student(recipe: Recipe, name: str, teacher: Network) -> Network:
    given = recipe.student_weights, recipe.pretrained, recipe.seed
    return protected(trainable(load_student(name, teacher, *given)), recipe.protect)


def starting_student(recipe: Recipe, teacher: Network) -> Network:
    """Return the network that the recipe names as its student, or else the teacher."""
    if recipe.student:
        return named_student(recipe, recipe.student, teacher)
    changes = recipe.shrink or recipe.distill
    return protected(trainable(teacher.lead) if changes else teacher.lead, recipe.protect)


def load_assistant(recipe: Recipe, teacher: Network) -> Network | None:
    assistant = load_student(recipe.assistant, teacher) if recipe.assistant else None
    if assistant and not assistant.can_answer:
        raise InputError(
            f"The assistant {recipe.assistant} does not know the teacher's classes. Name one that "
            "does, such as a folder that teach or run wrote, or leave assistant out."
        )
    return assistant


def trainable(network: Network) -> Network:
    if network.graph:
        raise InputError(
            f"{network.architecture} is an ONNX file, which cannot be pruned or trained. "
            "Quantize it with `run quantize`, or let it teach with `run` or `run kd --student M`."
        )
    return network


def with_labels(network: Network, labels: Sequence[str]) -> Network:
    """The network with exactly these outputs: its own if it has them, or else a new head."""
    # Published weights know their own classes, however many the data has.
    in_order = not network.credit
    matched = match_classes(network, labels, in_order=in_order) if network.can_answer else None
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
