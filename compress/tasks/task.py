"""The interface to everything that depends on what a model's outputs mean."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from compress.data.splits import Split

if TYPE_CHECKING:  # `eval` and `predict` use a task, and must not import torch.
    from torch import Generator, Tensor

NO_TARGET = -1  # the target of an image that has no label


@dataclass(frozen=True)
class Task(ABC):
    """The meaning of a model's outputs, which have one row for each image.

    Methods on arrays are for scoring, and methods on tensors are for training.
    """

    labels: tuple[str, ...]  # the name of each output

    @abstractmethod
    def targets(self, split: Split) -> np.ndarray:
        """Return each image's label in the form that `answers` gives."""

    @abstractmethod
    def answers(self, outputs: np.ndarray) -> np.ndarray:
        """Return the model's decision for each image."""

    @abstractmethod
    def right(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return whether the model is right on each image. The mean of this is the metric."""

    @abstractmethod
    def names(self, outputs: np.ndarray) -> list[str]:
        """Return the model's decisions, written as labels."""

    @abstractmethod
    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return the probability that the model gives each label."""

    @abstractmethod
    def expected_drop(self, outputs: np.ndarray, exact: np.ndarray) -> float:
        """Return the points of accuracy that noise like `outputs - exact` costs on average."""

    @abstractmethod
    def label_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss against the labels, summed over the images that have one."""

    @abstractmethod
    def divergence(self, outputs: Tensor, teacher: Tensor, temperature: float) -> Tensor:
        """Return the mean divergence of these outputs from the teacher's, both softened."""

    @abstractmethod
    def mean_of(self, members: list[Tensor], temperature: float) -> Tensor:
        """Return the outputs of an ensemble, whose softened answers are its members' mean."""

    @abstractmethod
    def fisher_direction(self, outputs: Tensor, random: Generator, close: bool = False) -> Tensor:
        """Return a random output gradient whose square is on average the Fisher information.

        With `close`, an image that the model is sure of counts as a close decision.
        """
