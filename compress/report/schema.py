"""The schema of `report.json`."""

from typing import Any, Literal

from pydantic import BaseModel

from compress.config.fields import Precision
from compress.quantize.result import PrecisionResult
from compress.targets.target import Conditions
from compress.targets.timing import Latency
from compress.tasks.metrics import Accuracy, Drop

Outcome = Literal["proven", "likely", "missed", "no evidence"]


class Stage(Accuracy):
    """One exported file, scored on `test`."""

    name: str
    precision: Precision
    resolution: tuple[int, int]
    latency: Latency
    preprocess_ms: float
    size_mb: float
    parameters: int
    macs: int
    parity: float


class Candidate(BaseModel):
    """A trial of the search, scored on `val`."""

    trial: int | None = None  # its number for `pick`; None if the run did not save its trials
    origin: str  # the backbone that it was made from
    resolution: tuple[int, int]
    macs: int
    steps: int
    val_top1: float
    val_drop: float  # by the search's soft score
    latency_ms: float
    measured: bool  # If not, the latency is an estimate and the scores are PyTorch's.
    chosen: bool


class Disagreement(BaseModel):
    """A test image for which the student and the teacher predict different classes."""

    file: str | None  # None in report.json, which names no picture
    label: str
    teacher: str
    student: str


class Check(BaseModel):
    """One limit of the budget, and whether the final model meets it."""

    name: Literal["max_drop", "min_agreement", "latency", "size"]
    limit: float
    measured: float
    met: bool
    remark: str = ""


class Report(BaseModel):
    """The results of a run. The field names are the keys of report.json."""

    format: Literal[2] = 2
    out: str
    speedup: float
    smaller: float
    labelled: bool  # If not, every accuracy is agreement with the teacher.
    drop: Drop
    outcome: Outcome | None  # None if accuracy had no budget, and no other limit was missed
    verdict: str  # the outcome and its reason, in one line
    within_budget: bool
    budget: list[Check]
    stages: list[Stage]  # the teacher first, the file that ships last
    forms: list[PrecisionResult]  # one for each precision that was tried
    candidates: list[Candidate] = []
    conditions: Conditions
    images: dict[str, int]
    widths: dict[str, tuple[int, int]]  # each layer's, before and after; empty if none was pruned
    disagreements: list[Disagreement]  # some of them
    losses: dict[str, list[float]]
    notes: list[str]
    recipe: dict[str, Any]
    seconds: float

    @property
    def chosen_precision(self) -> PrecisionResult:
        return next(each for each in self.forms if each.chosen)

    @property
    def student_origin(self) -> str:
        """A sentence that says whether the shipped model has the user's own architecture."""
        if not (student := self.recipe.get("student")):
            return "The model is your own network, compressed."
        hint = " To compress the teacher's own architecture, use `run prune` with no --student."
        origin = f"The model was made from {student}, not from the teacher."
        return origin + hint * bool(self.candidates)

    @property
    def summary(self) -> str:
        """A sentence that gives the gains in speed and size, and their cost in accuracy."""
        drop = self.drop
        metric = "mean recall" if self.recipe["metric"] == "balanced" else "top-1"
        gain = f"{self.speedup:.1f}x the teacher's speed and {self.smaller:.1f}x smaller"
        if not self.labelled:
            low, high = max(0, 100 - drop.high), min(100, 100 - drop.low)
            return (
                f"{gain}, with the teacher's answer on {100 - drop.points:.1f}% of {drop.images:,} "
                f"test images (95% interval {low:.1f} to {high:.1f})."
            )
        return (
            f"{gain}, for a drop of {drop.points:z.1f} points of {metric} "
            f"(95% interval {drop.low:z.1f} to {drop.high:.1f}, on {drop.images:,} test images)."
        )
