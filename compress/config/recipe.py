"""The recipe: the one source of options, their defaults and their documentation."""

from abc import abstractmethod
from hashlib import sha256
from itertools import chain, zip_longest
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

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
    as_list,
    option,
)
from compress.config.model import ModelOptions
from compress.config.stages import MAX_SAMPLED, Distill, Round, Search, Shrink, Steps, Training

DeviceName = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]
FormatVersion = Annotated[Literal[1], BeforeValidator(lambda given: 1 if given == "1" else given)]
DEFAULT_MAX_DROP = 1.0
DEFAULT_MIN_AGREEMENT = 95.0
TARGET_SYNTAX = "cpu, ssh://user@host, browser, or browser:lan for a phone"
MODEL_SYNTAX = (
    "timm:NAME, torchvision:NAME, hf:REPO, builtin:NAME, file.py:factory, package.module:factory, "
    "a folder that teach or run wrote, a float .onnx file, or a TorchScript or .pt2 file"
)


class Job(DataOptions, ModelOptions):
    """The options that `run` and `teach` share."""

    format: FormatVersion = option(1, "The version of the recipe file format.")
    data: Location = option(
        ...,
        "The images: a folder of class folders or unlabelled images, or a CSV or Parquet file.",
    )
    out: Location = option(Path("run"), "The output folder.")
    overwrite: bool = option(False, "Replace a finished result in the output folder.")
    pretrained: bool = option(True, "Start a timm or torchvision network from published weights.")
    time: Seconds | None = option(
        None, "The time limit for the whole command, such as 90s or 1h. Default: 10m."
    )
    seed: int = option(0, "The seed for initial weights, crops and image order.", ge=0, lt=2**32)
    device: DeviceName = option(
        "auto", "Where to train: cpu, cuda, cuda:1, mps, or auto for a GPU if there is one."
    )
    train_images: Annotated[int, Field(ge=2, le=LARGEST)] | None = option(
        None, "How many training images to sample. Default: as many as there is time to check."
    )
    tensorboard: Location | None = option(None, "A folder to write TensorBoard training curves to.")

    @property
    @abstractmethod
    def sources(self) -> list[str | Path | None]:
        """The names and paths of the models and weights that the command reads."""

    @property
    @abstractmethod
    def is_timed(self) -> bool:
        """Whether the time limit sets the length of the command, rather than fixed steps."""

    @property
    def scratch(self) -> Path:
        """The folder that holds the command's cache."""
        work = self.out / ".work"
        if work.is_symlink():  # Several runs may link to one folder on a larger disk.
            return work / f"edge-compress-{sha256(bytes(self.out.resolve())).hexdigest()[:24]}"
        return work

    @property
    def reads_labels(self) -> bool:
        """Whether the data's labels are used."""
        return True

    @property
    def is_balanced(self) -> bool:
        """Whether accuracy gives every class the same weight."""
        return False

    def _check_length(self, training: Training | None, key: str) -> None:
        """Raise ValueError if both `time` and the section `key` set the length of training."""
        if self.time and training and not training.timed:
            fixed = f"{key}.steps" if training.steps else f"{key}.epochs"
            raise ValueError(f"time and {fixed} both set the length of training; give one")


class Recipe(Job):
    """The options of `run`."""

    teacher: Name | Annotated[list[Name], Field(min_length=1)] = option(
        ..., f"The model to compress: {MODEL_SYNTAX}. Several make an ensemble."
    )
    weights: Location | list[Location] | None = option(  # type: ignore[assignment]
        None, "The teacher's checkpoint, safetensors or a state dict; for an ensemble, one each."
    )
    labels: bool = option(True, "Use folder names or a label column as the images' classes.")
    trust_teacher: bool = option(
        False, "Skip the check of the teacher's preprocessing, and go on even if it looks broken."
    )
    keep_classes: bool = option(False, "Keep the teacher's classes that the data lacks.")
    student: Name | None = option(None, "A network to start from instead of the teacher.")
    student_weights: Location | None = option(None, "The student's checkpoint.")
    assistant: Name | None = option(
        None, "A faster network that knows the classes, to distil from instead of the teacher."
    )
    protect: Annotated[list[str], Listed] = option(
        [], "Modules that pruning must neither remove nor narrow. `*` matches any text."
    )
    shrink: Shrink | None = option(
        None,
        "How to prune. Default: half width, if the student starts as the teacher and is trained.",
    )
    distill: Distill | None = option(
        None, "How to train the student. Without it, there is no training."
    )
    rounds: list[Round] = option([], "Rounds of pruning and training, as the search records them.")
    search: Search | None = option(None, "Search for a student within budget, instead of `shrink`.")
    precision: Literal["auto", Precision] = option(
        "auto",
        "The exported file's precision: float32, int8-weights, mixed, int8 (which falls back to "
        "mixed if needed), or auto to choose by measurement.",
    )
    integer_share: Annotated[float, Field(ge=0, le=1)] | None = option(
        None,
        "The minimum fraction of MACs in integer kernels if `precision` is mixed or int8. 1 leaves "
        "no layer in float. Default: 0.8.",
    )
    qat_steps: Steps | None = option(
        None, "Steps of quantization-aware training. Default: what time allows, if it is needed."
    )
    calibration_images: Count = option(
        128, "The number of training images used to calibrate quantization.", le=MAX_SAMPLED
    )
    input: InputType = option("float", "The file's input: float (normalised NCHW) or uint8 (NHWC).")
    target: str = option("cpu", f"Where latency is measured: {TARGET_SYNTAX}.")
    threads: Threads = option(1, "The number of threads at which latency is measured.")
    batch: TimedBatch = option(1, "The batch size at which latency is measured.")
    max_drop: Weight | None = option(
        None, "The points of accuracy that may be lost. A search with no budget uses 1.", le=100
    )
    min_agreement: Annotated[float, Field(ge=0, le=100)] | None = option(
        None,
        "The minimum percentage of images on which the result must agree with the teacher. A "
        f"search with no labels and no budget uses {DEFAULT_MIN_AGREEMENT:g}.",
    )
    latency: Milliseconds | None = option(None, "The maximum median latency, such as 2ms.")
    size: Megabytes | None = option(None, "The maximum file size, such as 1MB.")
    metric: Literal["top1", "balanced"] = option(
        "top1", "The accuracy metric: top1, or balanced for mean per-class recall."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Raise ValueError for options that contradict each other."""
        self._check_length(self.distill, "distill")
        if (self.search or self.rounds) and not self.distill:
            raise ValueError("search and rounds need a distill section to train with")
        if self.rounds and (self.search or self.shrink):
            raise ValueError("rounds replace shrink and search; put `shrink` inside each round")
        if self.searches and self.distill and (self.distill.layers or not self.distill.timed):
            raise ValueError(
                "the search sets its own steps and layers; give it a time, or set shrink too"
            )
        if self.max_drop is not None and self.min_agreement is not None:
            raise ValueError("give max_drop or min_agreement, not both")
        if self.weights and len(as_list(self.weights)) != len(as_list(self.teacher)):
            raise ValueError("give weights once for each teacher, in the same order")
        if self.student_weights and not self.student:
            raise ValueError("student_weights needs a student to load them into")
        return self

    @property
    def teachers(self) -> list[tuple[str, Path | None]]:
        """The name and the checkpoint, if any, of each teacher."""
        return list(zip_longest(as_list(self.teacher), as_list(self.weights or [])))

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
        """The points that may be lost, or None if there is no such budget.

        They count against the labels for `max_drop`, and against the teacher for `min_agreement`.
        """
        return self.max_drop if self.min_agreement is None else 100 - self.min_agreement

    @property
    def forces_integers(self) -> bool:
        """Whether the user asked for a precision that computes in integers."""
        return self.precision in ("mixed", "int8")

    @property
    def has_budget(self) -> bool:
        return any(limit is not None for limit in (self.allowed_drop, self.latency, self.size))

    @property
    def searches(self) -> bool:
        """Whether the search runs.

        A recipe that also has `shrink` searches only if it has a budget.
        """
        return bool(self.search) and (self.has_budget or not self.shrink)


class TeachOptions(Job):
    """The options of `teach`."""

    model: Name = option(..., "The network to train, in any form that `run --teacher` takes.")
    out: Location = option(Path("teacher"), "The output folder.")
    train: Training = option(
        Training(), "How to train. `learning_rate` defaults to 0.005, or 0.0005 to fine-tune."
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
        ["cpu"], f"Where to time the models: {TARGET_SYNTAX}. Repeat it for several."
    )
    threads: Annotated[list[Threads], Listed, Field(min_length=1)] = option(
        [1], "The number of threads per inference. A list such as 1,2,4 times each."
    )
    batch: Annotated[list[TimedBatch], Listed, Field(min_length=1)] = option(
        [1], "The number of images per inference. A list such as 1,8 times each."
    )
    provider: Annotated[list[str], Listed, Field(min_length=1)] = option(
        ["CPUExecutionProvider"],
        "The ONNX Runtime execution providers to time, or `all` for every installed one.",
    )
    input_size: Pixels | None = option(None, "The size to use for dynamic height and width axes.")
    latency: Milliseconds | None = option(
        None, "Exit with 3 if a model other than the baseline is slower than this, such as 2ms."
    )
    out: Location | None = option(None, "A folder for bench.html, bench.json and bench.csv.")
