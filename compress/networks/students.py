"""Loading a network as a student, with the teacher's classes and framing."""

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
    """Load the named network, and give it the teacher's classes.

    A network with no labels or weights of the user's takes the teacher's resizing and cropping, at
    a resolution no higher than the teacher's.
    """
    torch.manual_seed(seed)  # Its random weights must not depend on what was built before it.
    student = load(name, ModelOptions(weights=weights), pretrained)
    if not (student.labels or weights):
        resolution = min(*student.preprocess.size, *teacher.preprocess.size)
        framing = teacher.preprocess.at(resolution).model_dump(include={"resize", "size"})
        preprocess = student.preprocess.model_copy(update=framing)
        reframed = replace(student.at(resolution), preprocess=preprocess)
        student = reframed if runs(reframed) else student  # Some run at only one size.
    return with_labels(student, teacher.labels)


def named_student(recipe: Recipe, name: str, teacher: Network) -> Network:
    """Load `name` as a trainable student, with the recipe's weights and protected modules."""
    given = recipe.student_weights, recipe.pretrained, recipe.seed
    return protected(trainable(load_student(name, teacher, *given)), recipe.protect)


def starting_student(recipe: Recipe, teacher: Network) -> Network:
    """Return the network that the recipe names as its student, or else the teacher."""
    if recipe.student:
        return named_student(recipe, recipe.student, teacher)
    changes = recipe.shrink or recipe.distill
    return protected(
        trainable(teacher.first_member) if changes else teacher.first_member, recipe.protect
    )


def load_assistant(recipe: Recipe, teacher: Network) -> Network | None:
    """Load the recipe's assistant, if any. Raise InputError if it lacks the teacher's classes."""
    assistant = load_student(recipe.assistant, teacher) if recipe.assistant else None
    if assistant and not assistant.can_predict:
        raise InputError(
            f"The assistant {recipe.assistant} does not know the teacher's classes. Name one that "
            "does, such as a folder that teach or run wrote, or leave assistant out."
        )
    return assistant


def trainable(network: Network) -> Network:
    """Return the network unchanged. Raise InputError if it is an ONNX graph."""
    if network.graph:
        raise InputError(
            f"{network.architecture} is an ONNX file, which cannot be pruned or trained. "
            "Quantize it with `run quantize`, or let it teach with `run` or `run kd --student M`."
        )
    return network


def with_labels(network: Network, labels: Sequence[str]) -> Network:
    """Return the network with exactly these classes, from its own head or from one to be fitted."""
    # Published weights know their own classes, however many the data has.
    in_order = not network.credit
    matched = match_classes(network, labels, in_order=in_order) if network.can_predict else None
    if matched and matched.labels == tuple(labels):
        return matched
    if network.outputs != len(labels):
        network = with_new_head(network, len(labels))
    return replace(network, labels=tuple(labels), unfitted_head=network.trained)


def protected(network: Network, patterns: Sequence[str]) -> Network:
    """Return the network with the modules that match these glob patterns protected from pruning.

    Raise InputError if a pattern matches no module.
    """
    modules = [name for name, _ in network.module.named_modules() if name]
    for pattern in patterns:
        if not matching(modules, pattern):
            raise InputError(
                f"protect: {network.architecture} has no module {pattern!r}; `edge-compress "
                f"inspect` lists its layers.{did_you_mean(pattern, modules)}"
            )
    names = [name for pattern in patterns for name in matching(modules, pattern)]
    return replace(network, protected=tuple(names))
