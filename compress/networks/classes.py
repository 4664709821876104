"""Matching a network's outputs to the data's classes, by name."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import networkx as nx
import numpy as np
from timm.data import ImageNetInfo

from compress.data.splits import loosely
from compress.errors import InputError, some
from compress.networks.head import with_outputs
from compress.networks.network import Network
from compress.runtime import progress

IMAGENET_CLASSES = 1000
MAX_MISPLACED_SHARE = 0.2  # of the images
ONE_LOGIT = (
    "The teacher gives one logit, as a binary classifier with a sigmoid does, and one for each "
    "class is needed. In a factory, make it return torch.cat([-z / 2, z / 2], 1)."
)


class NearChance(InputError):
    """An error raised when the teacher's accuracy is barely better than guessing."""


def named(network: Network) -> Network:
    """Return the network with a name for every output, for a run whose data names no classes.

    ImageNet's outputs get their WordNet ids, and other nameless outputs get numbers.
    """
    if network.outputs == 1:
        raise InputError(ONE_LOGIT)
    if not (names := [each[0] for each in _aliases(network)]):
        progress.note("The classes have no names, so they are numbered. --classes names them.")
        names = list(map(str, range(network.outputs)))
    return replace(network, labels=tuple(names))


def match_classes(
    network: Network, classes: Sequence[str], keep_all: bool = False, in_order: bool = True
) -> Network | None:
    """Return the network with its outputs named as the data's classes, or None if they differ.

    Outputs that are no class of the data are removed, unless `keep_all` is set. If `in_order` is
    set, nameless outputs that are as many as the classes are assumed to be in the classes' order.
    """
    aliases = _aliases(network)
    rows = _find(classes, aliases)
    if None in rows or len(set(rows)) < len(classes):
        fits = in_order and not network.labels and network.outputs == len(classes)
        return replace(network, labels=tuple(classes)) if fits else None
    spelled = {row: name for row, name in zip(rows, classes, strict=True) if row is not None}
    if keep_all or len(classes) == network.outputs:
        labels = [spelled.get(row, names[0]) for row, names in enumerate(aliases)]
        return replace(network, labels=tuple(labels))
    return replace(with_outputs(network, list(spelled)), labels=tuple(classes))


def require_classes(teacher: Network, classes: Sequence[str], keep_all: bool) -> Network:
    """Return the teacher matched to the data's classes. Raise InputError if it cannot be."""
    if matched := match_classes(teacher, classes, keep_all):
        return matched
    if teacher.outputs == 1:
        raise InputError(ONE_LOGIT)
    rows = _find(classes, _aliases(teacher))
    # Names from a checkpoint say nothing of data whose labels are numbers, or in another language.
    unrelated = teacher.stated.get("classes") == "files" and all(row is None for row in rows)
    if unrelated and teacher.outputs == len(classes):
        own = some(teacher.labels)
        progress.note(f"The teacher's classes {own} were taken for {some(classes)}.")
        return replace(teacher, labels=tuple(classes))
    unknown = [name for name, row in zip(classes, rows, strict=True) if row is None] or classes
    raise InputError(
        f"The teacher has {teacher.outputs} outputs and the data {len(classes)} classes, and no "
        f"output of its own is named {some(unknown)}. Pass the teacher's trained --weights, name "
        "its outputs with --classes, or train a teacher on this data with `edge-compress teach`."
    )


def mostly_wrong_classes(targets: np.ndarray, predictions: np.ndarray) -> set[int]:
    """Return the classes that are wrong on most of their images, as swapped ones would be."""
    right = np.bincount(targets, targets == predictions)
    return set(np.flatnonzero(2 * right < np.bincount(targets)).tolist())


def check_answers(
    labels: Sequence[str], targets: np.ndarray, predictions: np.ndarray, is_fair_sample: bool = True
) -> None:
    """Raise InputError if the predictions suggest another class order, or are near chance.

    A cycle of outputs counts as permuted if a sign test favours that by three standard errors. Only
    this check is made if the images are not a fair sample of the data.
    """
    confusion = np.zeros((len(labels), len(labels)), dtype=np.int32)
    np.add.at(confusion, (predictions, targets), 1)
    right, images = int(confusion.trace()), len(targets)

    best, own = confusion.max(axis=1), confusion.diagonal()
    # For each output, this is the true class of most of the images that it is predicted for.
    meaning = np.where(best > own, confusion.argmax(axis=1), np.arange(len(labels)))

    def mix_ups(outputs: list[int]) -> str:
        return some(f"{labels[i]} for {labels[meaning[i]]}" for i in outputs if meaning[i] != i)

    cycles = list(nx.simple_cycles(nx.DiGraph(enumerate(meaning.tolist()))))
    clear = [c for c in cycles if (best - own)[c].sum() > 3 * np.sqrt((best + own)[c].sum())]
    moved = np.concatenate(cycles)
    if clear or (len(moved) == len(labels) and (best - own).sum() > images / 2):
        moved = moved if len(moved) == len(labels) else np.concatenate(clear)
        order = np.arange(len(labels))
        order[moved] = meaning[moved]
        classes = shlex.quote(",".join(labels[at] for at in order.tolist()))
        raise InputError(
            f"The teacher answers {mix_ups(moved.tolist())}. It is right on {right} of {images} "
            f"images, but on {right + (best - own)[moved].sum()} if its outputs are in another "
            f"order. If that is how it was trained, pass --classes {classes}"
        )
    if not is_fair_sample:
        return
    # With many classes and few images of each, only single misplaced outputs can be detected.
    consistent = (best > 1) & (2 * best > confusion.sum(axis=1))
    misplaced = np.flatnonzero((own == 0) & consistent & (confusion.sum(axis=0) > 0)).tolist()
    if best[misplaced].sum() > MAX_MISPLACED_SHARE * images:
        raise InputError(
            f"The teacher is right on {right} of {images} images, and keeps answering "
            f"{mix_ups(misplaced)}. Its outputs seem to be in another order. Give that with "
            "--classes."
        )
    chance = float(confusion.sum(axis=0) @ confusion.sum(axis=1)) / images**2
    # If one class dominates, even a good teacher is near chance, so the threshold is capped.
    if images >= 30 and right / images <= min(0.6, chance + 0.15 * (1 - chance)):
        raise NearChance(
            f"The teacher is right on only {right} of {images} images, which is near chance."
        )


def _aliases(network: Network) -> list[list[str]]:
    """Return the names that each output is known by, or an empty list if they are unknown."""
    if network.labels:
        return [[label] for label in network.labels]
    if network.outputs != IMAGENET_CLASSES:
        return []
    info = ImageNetInfo()
    described = ((name, info.label_name_to_description(name)) for name in info.label_names())
    return [[wordnet_id, lemmas, *lemmas.split(", ")] for wordnet_id, lemmas in described]


def _find(classes: Sequence[str], aliases: list[list[str]]) -> list[int | None]:
    """Return the index of the output that each class names, or None where there is not just one.

    An exact match is preferred to one that ignores case and word separators.
    """

    def loose(name: str) -> str:
        return re.sub(r"[\s_-]+", " ", loosely(name))

    exactly, roughly = defaultdict(set), defaultdict(set)
    for row, names in enumerate(aliases):
        for name in names:
            exactly[name].add(row)
            roughly[loose(name)].add(row)
    found = [exactly[name] or roughly[loose(name)] for name in classes]
    return [min(rows) if len(rows) == 1 else None for rows in found]
