"""A candidate of the search."""

from dataclasses import dataclass, field
from typing import Self

from compress.config.stages import Round
from compress.export.stage import Exported
from compress.networks.network import Network
from compress.quantize.result import QuantizedModel
from compress.search.budget import Standing
from compress.search.origins import Origin
from compress.search.referee import Score

BYTES_A_PARAMETER = 1.2  # int8, with scales, biases and the graph


def estimated_mb(network: Network) -> float:
    return BYTES_A_PARAMETER * network.structure.parameters / 1e6


@dataclass(eq=False)
class Student:
    """A network, and the rounds that made it from its origin."""

    origin: Origin
    network: Network
    rounds: list[Round]
    losses: list[dict[str, float]]
    verdict: Score
    modelled_ms: float
    file: Exported | None = None  # once it is measured
    variants: list[QuantizedModel] = field(default_factory=list)

    @classmethod
    def uncut(cls, origin: Origin, ms: float = 0) -> Self:
        """Only to cut others from: it has not been judged."""
        return cls(origin, origin.network, [], [], Score(0, 0, 0, 0), ms)

    @property
    def standing(self) -> Standing:
        """Estimated, in the precision that served its origin best."""
        verdict = self.verdict.worse_by(self.origin.penalty)
        return Standing(verdict, self.modelled_ms * self.origin.speed, estimated_mb(self.network))

    @property
    def side(self) -> int:
        return min(self.network.preprocess.size)

    @property
    def began_pruned(self) -> bool:
        """Whether its start was too slow to race as it was."""
        first = self.rounds[0].shrink
        return bool(first.widths or first.drop)

    def __str__(self) -> str:
        return f"{self.origin} at {self.side} px"
