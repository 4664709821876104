"""The recipe: the one source of options, their defaults and their documentation."""

from abc import abstractmethod
from hashlib import sha256
from itertools import chain, zip_longest
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from compress.config.data import DataOptions
from compress.config.fields import (
    LARGEST,
    Count,
    InputType,
    Listed,
    Location,
    Megabytes,
    Milliseconds,
    Name,
    Options,
    Pixels,
    Precision,
    Seconds,
    Threads,
    TimedBatch,
    Weight,
    option,
)
from compress.config.model import ModelOptions
from compress.config.stages import (
    MOST_SAMPLED,
    MOST_STEPS,
    Distill,
    Round,
    Search,
    Shrink,
    Training,
)

DEFAULT_MAX_DROP = 1.0
DEFAULT_MIN_AGREEMENT = 95.0
TARGET_FORMS = "cpu, ssh://user@host, browser, or browser:lan for a phone"
MODEL_FORMS = (
    "timm:NAME, torchvision:NAME, hf:REPO, builtin:NAME, file.py:factory, package.module:factory, "
    "a folder that teach or run wrote, a float .onnx file, or a TorchScript or .pt2 file"
)


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class Job(DataOptions, ModelOptions):
    """What `run` and `teach` share."""

    format: Annotated[Literal[1], BeforeValidator(lambda given: 1 if given == "1" else given)] = (
        option(1, "The version of this file format.")
    )
    data: Location = option(
        ..., "A folder of class folders or bare pictures, or a CSV or Parquet file."
    )
    out: Location = option(Path("run"), "The folder to write.")
    overwrite: bool = option(False, "Replace a finished result in the output folder.")
    pretrained: bool = option(True, "Start a timm or torchvision network from published weights.")
    time: Seconds | None = option(
        None, "Time for the whole command, such as 90s or 1h. Default: 10m."
    )
    seed: int = option(0, "Seeds initial weights, crops and the order of images.", ge=0, lt=2**32)
    device: str = option(
        "auto",
        "Where to train: cpu, cuda, cuda:1, mps, or auto for a GPU if there is one.",
        pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$",
    )
    train_images: int | None = option(
        None,
        "Training images to draw. Default: all, unless checking them would outlast `time`.",
        ge=2,
        le=LARGEST,
    )
    tensorboard: Location | None = option(None, "A folder to write training curves to.")

    @property
    @abstractmethod
    def sources(self) -> list[str | Path | None]:
        """The models and weights that it reads."""

    @property
    @abstractmethod
    def is_timed(self) -> bool:
        """Whether it is the clock that sets its length."""

    @property
    def scratch(self) -> Path:
        """The folder of its cache."""
        work = self.out / ".work"
        if work.is_symlink():  # Several runs may link to one folder on a larger disk.
            return work / f"edge-compress-{sha256(bytes(self.out.resolve())).hexdigest()[:24]}"
        return work

    @property
    def reads_labels(self) -> bool:
        return True

    @property
    def is_balanced(self) -> bool:
        """Whether every class counts alike in its accuracy."""
        return False

    def _check_length(self, training: Training | None, key: str) -> None:
        if self.time and training and not training.timed:
            fixed = f"{key}.steps" if training.steps else f"{key}.epochs"
            raise ValueError(f"time and {fixed} both set the length of training; give one")


class Recipe(Job):
    teacher: Name | Annotated[list[Name], Field(min_length=1)] = option(
        ..., f"{MODEL_FORMS}. Several make an ensemble."
    )
    weights: Location | list[Location] | None = option(  # type: ignore[assignment]
        None, "The teacher's checkpoint, safetensors or a state dict; for an ensemble, one each."
    )
    labels: bool = option(True, "Take folders' names and label columns as the images' classes.")
    trust_teacher: bool = option(
        False,
        "Skip the trial of preprocessing, and go on even if the teacher looks broken.",
    )
    keep_classes: bool = option(False, "Keep the teacher's classes that the data lacks.")
    student: Name | None = option(None, "Another network to start from, in place of the teacher.")
    student_weights: Location | None = option(None, "The student's checkpoint.")
    assistant: Name | None = option(
        None, "A faster network that knows the classes, to teach in the teacher's place."
    )
    protect: Annotated[list[str], Listed] = option(
        [], "Modules that keep their place and channels in any cut. `*` matches any text."
    )
    shrink: Shrink | None = option(
        None, "How to cut the student. Default: half width if it is the teacher and will train."
    )
    distill: Distill | None = option(
        None, "How to train the student. Without it, there is no training."
    )
    rounds: list[Round] = option([], "Turns of cutting and training, as the search writes them.")
    search: Search | None = option(None, "Find the student for the budget, in place of `shrink`.")
    precision: Literal["auto", Precision] = option(
        "auto",
        "float32, int8-weights, mixed, int8 (mixed if it must), or auto for what measures best.",
    )
    integer_share: Annotated[float, Field(ge=0, le=1)] | None = option(
        None,
        "The least share of MACs in integer kernels when mixed or int8 is forced; 1 leaves no "
        "layer in float. Default: 0.8.",
    )
    qat_steps: Annotated[int, Field(ge=0, le=MOST_STEPS)] | None = option(
        None, "Steps of quantization-aware training. Default: what time allows, if it is needed."
    )
    calibration_images: Count = option(
        128, "Training images that quantization is fitted on.", le=MOST_SAMPLED
    )
    input: InputType = option("float", "The file's input: float (normalised NCHW) or uint8 (NHWC).")
    target: str = option("cpu", f"Where latency is measured: {TARGET_FORMS}.")
    threads: Threads = option(1, "Threads at which latency is measured.")
    batch: TimedBatch = option(1, "Batch size at which latency is measured.")
    max_drop: Weight | None = option(
        None,
        "Budget: points of accuracy that may be lost. A search with no budget takes 1.",
        le=100,
    )
    min_agreement: Annotated[float, Field(ge=0, le=100)] | None = option(
        None,
        "Budget: percent of images on which it must give the teacher's answer. A search on images "
        f"with no labels and no budget takes {DEFAULT_MIN_AGREEMENT:g}.",
    )
    latency: Milliseconds | None = option(None, "Budget: median latency, such as 2ms.")
    size: Megabytes | None = option(None, "Budget: file size, such as 1MB.")
    metric: Literal["top1", "balanced"] = option(
        "top1", "The accuracy that the budget counts: top1, or balanced for mean recall."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_length(self.distill, "distill")
        if (self.search or self.rounds) and not self.distill:
            raise ValueError("search and rounds need a distill section to train with")
        if self.rounds and (self.search or self.shrink):
            raise ValueError("rounds replace shrink and search; put the cuts inside them")
        if self.searches and self.distill and (self.distill.layers or not self.distill.timed):
            raise ValueError(
                "the search sets its own steps and layers; give it a time, or set shrink too"
            )
        if self.max_drop is not None and self.min_agreement is not None:
            raise ValueError("give max_drop or min_agreement, not both")
        if self.weights and len(_each(self.weights)) != len(_each(self.teacher)):
            raise ValueError("give weights once for each teacher, in the same order")
        if self.student_weights and not self.student:
            raise ValueError("student_weights needs a student to load them into")
        return self

    @property
    def teachers(self) -> list[tuple[str, Path | None]]:
        """Each one's name and weights."""
        return list(zip_longest(_each(self.teacher), _each(self.weights or [])))

    @property
    def sources(self) -> list[str | Path | None]:
        others = self.student, self.student_weights, self.assistant
        return [*chain(*self.teachers), *others]

    @property
    def is_timed(self) -> bool:
        return not (self.rounds or (self.distill and not self.distill.timed))

    @property
    def reads_labels(self) -> bool:
        return self.labels

    @property
    def is_balanced(self) -> bool:
        return self.metric == "balanced"

    @property
    def allowed_drop(self) -> float | None:
        """Against the labels or, for a budget on agreement, against the teacher's answers."""
        return self.max_drop if self.min_agreement is None else 100 - self.min_agreement

    @property
    def forces_integers(self) -> bool:
        return self.precision in ("mixed", "int8")

    @property
    def has_budget(self) -> bool:
        return any(limit is not None for limit in (self.allowed_drop, self.latency, self.size))

    @property
    def searches(self) -> bool:
        """With both a search and a cut, the cut is what runs when no budget is given."""
        return bool(self.search) and (self.has_budget or not self.shrink)


class TeachOptions(Job):
    """The options of `teach`."""

    model: Name = option(..., "The network to train, named as a teacher is.")
    out: Location = option(Path("teacher"), "The folder to write.")
    train: Training = option(
        Training(),
        "How to train. Its `learning_rate` defaults to 0.005 from scratch and 0.0005 to fine-tune.",
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_length(self.train, "train")
        return self

    @property
    def sources(self) -> list[str | Path | None]:
        return [self.model, self.weights]

    @property
    def is_timed(self) -> bool:
        return self.train.timed


class BenchOptions(Options):
    """The options of `bench`."""

    target: Annotated[list[str], Listed, Field(min_length=1)] = option(
        ["cpu"], f"Where to time them: {TARGET_FORMS}. Repeat it for several."
    )
    threads: Annotated[list[Threads], Listed, Field(min_length=1)] = option(
        [1], "Threads for one inference; 1,2,4 sweeps."
    )
    batch: Annotated[list[TimedBatch], Listed, Field(min_length=1)] = option(
        [1], "Images in one inference; 1,8 sweeps."
    )
    provider: Annotated[list[str], Listed, Field(min_length=1)] = option(
        ["CPUExecutionProvider"], "ONNX Runtime's execution providers, or all that are installed."
    )
    input_size: Pixels | None = option(None, "For the sizes that a file's input leaves free.")
    latency: Milliseconds | None = option(
        None, "Exit with 3 if a model other than the baseline is slower than this, such as 2ms."
    )
    out: Location | None = option(None, "A folder for bench.html, bench.json and bench.csv.")
