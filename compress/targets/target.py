"""The base class of the devices that latency is measured on."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError, field_serializer

from compress.errors import InputError, StageError, TargetError, UnusedProviderError, as_text, some
from compress.graph.session import computes_in_integers, open_session
from compress.runtime import step_cache
from compress.targets.agent import COMPARED, CPU_PROVIDER, encoded
from compress.targets.feed import noise_for
from compress.targets.timing import BURST, Latency, time_in_turns

Model = bytes | Path
Answer = TypeVar("Answer", bound=BaseModel)
Duration = Annotated[float, Field(ge=0, lt=1e7)]
CallSeconds = Annotated[Duration, Field(gt=0)]
ShortText = Annotated[str, Field(max_length=400, pattern=r"^[^\x00-\x1f]*$")]
# Tolerances are shares of the largest output. In an integer graph, rounding differences compound.
FLOAT_TOLERANCE, INTEGER_TOLERANCE = 0.02, 0.25


class TargetInfo(BaseModel):
    """An agent's answer to `describe`."""

    hardware: ShortText
    runtime: ShortText
    providers: list[ShortText]


class Loaded(BaseModel):
    """An agent's answer to `load`: the model's start-up costs and the start of its output."""

    load_ms: Duration
    first_ms: Duration
    peak_mb: float | None = None
    output: list[float]
    uses_provider: bool = True


class Burst(BaseModel):
    """An agent's answer to `burst`: the duration of each timed call."""

    seconds: list[CallSeconds] = Field(min_length=BURST, max_length=BURST)


class Conditions(BaseModel):
    """Everything that a latency depends on, besides the model."""

    target: str
    hardware: str
    runtime: str
    threads: int
    batch: int
    provider: str = CPU_PROVIDER

    @property
    def device(self) -> str:
        """The target as reports name it, without the path of an ssh device's Python."""
        return "/".join(self.target.split("/")[:3])

    @field_serializer("target", when_used="json")
    def _without_path(self, _: str) -> str:
        return self.device

    def __str__(self) -> str:
        where = "" if self.target == "cpu" else f"{self.device}: "
        provider = "" if self.provider == CPU_PROVIDER else f", {self.provider}"
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{where}{self.hardware}, {self.runtime}{provider}, batch {self.batch}, {threads}"


@dataclass
class Target(ABC):
    """A device that latency is measured on. A subclass only defines how to reach its agent."""

    threads: int = 1
    batch: int = 1
    provider: str = CPU_PROVIDER
    input_size: int | None = None  # for the axes of an input that a file leaves free
    name: str = "cpu"

    @abstractmethod
    def request(self, do: str, **arguments: Any) -> Any:
        """Call a method of `Agent`, wherever that runs."""

    def close(self) -> None:  # noqa: B027 (overriding it is optional)
        """Release the connection to the agent, if there is one."""

    def __enter__(self) -> Self:
        try:
            self.conditions()  # An unreachable target fails before any long work.
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def description(self) -> TargetInfo:
        """The target's hardware, runtime and providers, which are requested only once."""
        return self._ask(TargetInfo, "describe")

    def conditions(self) -> Conditions:
        """Return the conditions of measurement. Raise InputError if the provider is missing."""
        found = self.description
        if self.provider not in found.providers:
            raise InputError(
                f"{self.name} has no provider {self.provider}. It has {some(found.providers)}."
            )
        settings = {"threads": self.threads, "batch": self.batch, "provider": self.provider}
        machine = {"target": self.name, "hardware": found.hardware, "runtime": found.runtime}
        return Conditions.model_validate(machine | settings)

    def measure(self, models: Sequence[Model]) -> list[Latency]:
        """Load the models, time them in turns, and return the latency of each."""
        self.request("clear")
        for model in models:
            self.load(model)
        latencies = time_in_turns([partial(self._burst, at) for at in range(len(models))])
        self.request("clear")
        return latencies

    def check_can_run(self, model: Model) -> None:
        """Check that a remote target can run the model, so that it fails before the long work."""
        if self.name != "cpu":
            self.load(model)
            self.request("clear")

    def load(self, model: Model) -> Loaded:
        """Load the model on the target, and check its output against this machine's."""
        name = str(model) if isinstance(model, Path) else "the model"
        session = open_session(model)
        feed = noise_for(session, name, self.batch, self.input_size)
        settings = {"threads": self.threads, "provider": self.provider}
        tensors = {key: encoded(values) for key, values in feed.items()}
        loaded = self._ask(Loaded, "load", model=self.packed(model), feed=tensors, **settings)
        if not loaded.uses_provider:
            raise UnusedProviderError(
                f"{self.provider} on {self.name} takes no node of {name}, so its time would be the "
                "CPU's. Try another provider, or the model in float32 with a fixed batch size."
            )
        if (self.name, self.provider) != ("cpu", CPU_PROVIDER):
            self._check_output(name, model, session.run(None, feed)[0], np.array(loaded.output))
        return loaded

    def packed(self, model: Model) -> Any:
        """Return the model in a form that can be sent to the agent.

        On this machine that is its path, unless ONNX Runtime would refuse the path as invalid
        Unicode. Otherwise it is the model's bytes, with any external weights inlined.
        """
        if self.name == "cpu" and isinstance(model, Path) and as_text(model) == str(model):
            return str(model)
        if isinstance(model, Path) and model.suffix.lower() != ".ort":
            import onnx

            model = onnx.load(model).SerializeToString()
        return encoded(np.frombuffer(_content(model), np.uint8))

    def _check_output(self, name: str, model: Model, here: Any, there: np.ndarray) -> None:
        """Raise StageError if the target's output, `there`, is far from this machine's, `here`.

        Only the first values are compared. An output that is not a tensor is not checked.
        """
        expected = here.ravel()[:COMPARED].astype(float) if isinstance(here, np.ndarray) else there
        tolerance = INTEGER_TOLERANCE if computes_in_integers(_content(model)) else FLOAT_TOLERANCE
        allowed = tolerance * abs(expected).max(initial=1e-6)
        if there.shape != expected.shape or not np.allclose(
            there, expected, rtol=0, atol=allowed, equal_nan=True
        ):
            raise StageError(
                f"On {self.conditions()}, {name} gives other outputs than here, so a timing would "
                "mean nothing. Try another runtime version or provider there."
            )

    def _burst(self, model: int) -> list[float]:
        return self._ask(Burst, "burst", model=model, calls=BURST).seconds

    def _ask(self, kind: type[Answer], do: str, **arguments: Any) -> Answer:
        """Send a request and parse the answer as `kind`. Raise TargetError if either fails."""
        answer = self.request(do, **arguments)
        if isinstance(answer, dict) and "error" in answer:
            raise TargetError(f"{self.name} cannot run the model: {str(answer['error'])[:500]!r}")
        try:
            return kind.model_validate(answer)
        except ValidationError:
            raise TargetError(f"{self.name} sent a malformed answer.") from None


def timed(target: Target, models: Sequence[bytes]) -> list[Latency]:
    """Measure the models through the step cache, so that a resumed run makes the same choices."""
    found = step_cache.cached(
        "timing",
        lambda: [target.conditions(), *models],
        lambda _: [latency.model_dump() for latency in target.measure(models)],
    )
    return [Latency(**each) for each in found]


def _content(model: Model) -> bytes:
    return model if isinstance(model, bytes) else model.read_bytes()
