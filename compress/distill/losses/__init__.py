"""The registry of loss terms.

To add a term, write a file here whose name is the term's and that defines one subclass of `Term`.
Then add one line, its weight, to `Loss` in `config/stages.py`.
"""

from enum import Enum, auto
from functools import cache
from importlib import import_module
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from compress.config.stages import Distill, Loss
from compress.tasks.task import Task


class Need(Enum):
    """What a term compares the student with. This decides what the teacher computes and caches."""

    LABELS = auto()
    LOGITS = auto()
    POOLED_FEATURES = auto()
    FEATURE_MAPS = auto()


FEATURES = {Need.POOLED_FEATURES, Need.FEATURE_MAPS}


class Outputs(NamedTuple):
    logits: Tensor
    features: list[Tensor]  # each batch x channels x height x width


class Term(nn.Module):
    """One term of the loss. It is called with the student's tensor, then the one that it `needs`.

    A term on features has one instance for each pair of layers. Its parameters train with the
    student, and are never exported.
    """

    needs: ClassVar[Need]

    def __init__(self, task: Task, options: Distill, student: Tensor, target: Tensor) -> None:
        """`student` and `target` are a sample batch, from which a term can take its shapes."""
        super().__init__()
        self.task, self.options = task, options


@cache
def term_named(name: str) -> type[Term]:
    """Return the subclass of `Term` that the file of this name defines."""
    module = import_module(f"{__name__}.{name}")
    (term,) = {each for each in Term.__subclasses__() if each in vars(module).values()}
    return term


def needs_of(loss: Loss) -> set[Need]:
    """Return what the terms that have a weight need."""
    return {term_named(name).needs for name, weight in loss if weight}


def without_features(loss: Loss) -> Loss:
    """Return the loss with a weight of zero for every term that needs features."""
    return loss.model_copy(update={n: 0.0 for n, _ in loss if term_named(n).needs in FEATURES})
