"""Making each form of one float model. Nothing here is timed, so a recipe makes it again."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property

import numpy as np

from compress.config.fields import Precision
from compress.data.source import Source, names_of
from compress.export.classifier import BATCH, Classifier
from compress.graph.editing import Graph
from compress.graph.pixels import takes_pixels, taking_floats, taking_pixels
from compress.graph.standard import finish
from compress.quantize.calibrated import Calibrated, quantize_weights
from compress.quantize.mixing import Unit
from compress.runtime import step_cache

CHECK_IMAGES = 200
KEPT_BATCHES = 16  # decoded once; any more are decoded at each pass, so that memory stays flat
MARGIN = 2  # The rest of the budget is for the luck of which close calls a test set holds.
TRIES, AIM = 4, 0.85
PRICES = [0, *np.geomspace(1e5, 1e12, 127)]
FAVOURS = np.geomspace(1, 1e5, 64)


@dataclass(frozen=True)
class Converted:
    model: bytes
    integer_share: float = 0
    float_layers: list[str] = field(default_factory=list)


class Converter:
    def __init__(
        self,
        model: bytes,
        calibration: Sequence[Source],
        val: Sequence[Source],
        budget: float,
        least: float,
    ) -> None:
        """`budget` is in points; `least` is the share of MACs that `mixed` must run as integers."""
        self.model, self.least = model, least
        self.allowed = budget / MARGIN
        self._reader = Classifier(model)
        self._calibration = calibration
        self._val, self._check = val, val[:CHECK_IMAGES]
        self._kept: dict[int, np.ndarray] = {}

    def convert(self, precision: Precision) -> Converted:
        if precision == "float32":
            return Converted(self.model)
        inputs: list[object] = [self.model, precision, names_of(self._calibration)]
        if precision == "mixed":  # `original` is read out here, so that a resumed run logs it too.
            inputs += [self.original[:CHECK_IMAGES].tobytes(), self.allowed, self.least]
        return Converted(
            *step_cache.cached("form", lambda: inputs, lambda _: astuple(self._convert(precision)))
        )

    def _convert(self, precision: Precision) -> Converted:
        if precision == "int8-weights":
            return Converted(self.as_file(quantize_weights(self._graph, self._images)))
        return self._mixed() if precision == "mixed" else self._with(self._found.mixer.integers(0))

    def as_file(self, graph: Graph) -> bytes:
        """With the input form of the float model."""
        if takes_pixels(self._given):
            graph = taking_pixels(graph, self._reader.preprocess)
        return finish(graph.write()).SerializeToString()

    @cached_property
    def original(self) -> np.ndarray:
        """The float model's logits on val."""
        return self._reader.logits(self._val, "Scoring float32 on val")

    @cached_property
    def _given(self) -> Graph:
        return Graph.read(self.model)

    @cached_property
    def _graph(self) -> Graph:
        return taking_floats(self._given)

    @cached_property
    def _found(self) -> Calibrated:
        return Calibrated(self._graph, self._images, self._reader.task)

    def _images(self) -> Iterator[np.ndarray]:
        preprocess = self._reader.preprocess
        for start in range(0, len(self._calibration), BATCH):
            if (pixels := self._kept.get(start)) is None:
                pixels = preprocess.read(self._calibration[start : start + BATCH])
                if len(self._kept) < KEPT_BATCHES:
                    self._kept[start] = pixels
            yield preprocess.normalise(pixels)

    def _with(self, integers: frozenset[Unit]) -> Converted:
        found = self._found
        model = self.as_file(found.write(integers))
        return Converted(model, found.integer_share(integers), found.float_layers(integers))

    def _mixed(self) -> Converted:
        """The fastest mix that keeps to the budget. Each measurement rescales what is foreseen."""
        found, mixer = self._found, self._found.mixer
        tried: dict[frozenset[Unit], float] = {}
        integers = mixer.integers(0)
        self.convert("int8")  # Kept now, it needs no second calibration if the run is resumed.
        while integers not in tried and len(tried) < TRIES:
            model = self._with(integers).model
            logits = Classifier(model).logits(self._check, "Trying a mix")
            tried[integers] = drop = self._reader.task.expected_drop(
                logits, self.original[: len(logits)]
            )
            most = AIM * mixer.noise(integers) * self.allowed / (drop + 1e-12)
            integers = _first(PRICES, mixer.integers, lambda x: mixer.noise(x) <= most)  # noqa: B023
            if found.integer_share(integers) < self.least:
                integers = self._quietest
        holding = [each for each in tried if tried[each] <= self.allowed]
        if holding:
            return self._with(max(holding, key=found.integer_share))
        return self._with(min(tried, key=lambda each: tried[each]))

    @cached_property
    def _quietest(self) -> frozenset[Unit]:
        """The mix with the least noise that has enough integers."""
        found, price = self._found, 1e9
        return _first(
            [*FAVOURS, None],
            lambda favour: (
                found.mixer.integers(price, favour) if favour else found.mixer.integers(0)
            ),
            lambda integers: found.integer_share(integers) >= self.least,
        )


def _first(
    settings: Sequence[float | None] | np.ndarray,
    solve: Callable[..., frozenset[Unit]],
    is_enough: Callable[[frozenset[Unit]], bool],
) -> frozenset[Unit]:
    """The solution at the first setting that is enough, or else at the last."""
    at = bisect_left(settings, True, hi=len(settings) - 1, key=lambda x: is_enough(solve(x)))
    return solve(settings[at])
