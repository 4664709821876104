"""A student that the search has made, with its history and its score."""

from dataclasses import dataclass, field
from typing import Self

from compress.config.stages import Round
from compress.export.stage import Exported
from compress.networks.network import Network
from compress.quantize.result import QuantizedModel
from compress.search.backbones import Backbone
from compress.search.budget import TrialResult
from compress.search.metric import Score

BYTES_PER_PARAMETER = 1.2  # int8, with scales, biases and the graph


def estimated_mb(network: Network) -> float:
    """Return the size in megabytes that the network is expected to have in int8."""
    return BYTES_PER_PARAMETER * network.structure.parameters / 1e6


@dataclass(eq=False)
class Student:
    """A network, and the rounds that made it from its backbone."""

    backbone: Backbone
    network: Network
    rounds: list[Round]
    losses: list[dict[str, float]]
    score: Score
    modelled_ms: float
    file: Exported | None = None  # None until the student is measured
    quantized_models: list[QuantizedModel] = field(default_factory=list)

    @classmethod
    def unpruned(cls, backbone: Backbone, ms: float = 0) -> Self:
        """Return the whole backbone as a parent for other students. Its score is a placeholder."""
        return cls(backbone, backbone.network, [], [], Score(0, 0, 0, 0), ms)

    @property
    def result(self) -> TrialResult:
        """The estimated result, in the precision that has served this backbone best."""
        score = self.score.worse_by(self.backbone.penalty)
        ms = self.modelled_ms * self.backbone.speed
        return TrialResult(score, ms, estimated_mb(self.network))

    @property
    def resolution(self) -> int:
        return min(self.network.preprocess.size)

    @property
    def began_pruned(self) -> bool:
        """Whether the backbone was too slow for a short trial, and had to be pruned first."""
        first = self.rounds[0].shrink
        return bool(first.widths or first.drop)

    def __str__(self) -> str:
        return f"{self.backbone} at {self.resolution} px"
