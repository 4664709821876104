"""Converting one float model to each precision. Nothing here is timed, so a replay repeats it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property, partial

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

FEWEST_CHECK_IMAGES, CHECK_IMAGES = 64, 200
CACHED_BATCHES = 16  # decoded once; any more are decoded at each pass, so that memory stays flat
MARGIN = 2  # Half of the budget is left for sampling noise in the test set.
TRIES, AIM = 4, 0.85
# The price of noise is the latency, in nanoseconds, that is worth a KL divergence of 1.
PRICES, HIGH_PRICE = [0, *np.geomspace(1e5, 1e12, 127)], 1e9
MAC_WEIGHTS = np.geomspace(1, 1e5, 64)


def check_images(calibration_images: int) -> int:
    """Return how many `val` images each mix of int8 and float is scored on.

    A slow network is given few calibration images, and so it also gets few of these.
    """
    return min(CHECK_IMAGES, max(FEWEST_CHECK_IMAGES, 2 * calibration_images))


@dataclass(frozen=True)
class Converted:
    """An ONNX file in one precision, and how much of it runs on integers."""

    model: bytes
    integer_share: float = 0
    float_layers: list[str] = field(default_factory=list)


class Converter:
    """Converts one float ONNX file to any precision, and calibrates it at most once."""

    def __init__(
        self,
        model: bytes,
        calibration: Sequence[Source],
        val: Sequence[Source],
        budget: float,
        min_share: float,
        checked: int = CHECK_IMAGES,
    ) -> None:
        """Set up the conversion of `model`.

        `budget` is the accuracy that `mixed` may lose, in points. `min_share` is the share of MACs
        that it must run on integers. `checked` is how many of `val` each mix is scored on.
        """
        self.model, self.min_share = model, min_share
        self.allowed = budget / MARGIN
        self._reader = Classifier(model)
        self._calibration = calibration
        self._val, self._checked = val, checked
        self._decoded: dict[int, np.ndarray] = {}

    def convert(self, precision: Precision) -> Converted:
        """Return the model in this precision, from the step cache if it is there."""
        if precision == "float32":
            return Converted(self.model)
        inputs: list[object] = [self.model, precision, names_of(self._calibration)]
        if precision == "mixed":  # `original` is read out here, so that a resumed run logs it too.
            inputs += [self.original[: self._checked].tobytes(), self.allowed, self.min_share]
        work = partial(self._convert, precision)
        return Converted(*step_cache.cached("quantized", lambda: inputs, lambda _: astuple(work())))

    def _convert(self, precision: Precision) -> Converted:
        if precision == "int8":
            return self._written(self._calibrated.mixer.integers(0))
        if precision == "mixed":
            return self._mixed()
        return Converted(self.as_file(quantize_weights(self._graph, self._images)))

    def as_file(self, graph: Graph) -> bytes:
        """Serialise the graph, with the same input type as the float model."""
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
    def _calibrated(self) -> Calibrated:
        return Calibrated(self._graph, self._images, self._reader.task)

    def _images(self) -> Iterator[np.ndarray]:
        """Yield the calibration images in normalised batches."""
        preprocess = self._reader.preprocess
        for start in range(0, len(self._calibration), BATCH):
            if (pixels := self._decoded.get(start)) is None:
                pixels = preprocess.read(self._calibration[start : start + BATCH])
                if len(self._decoded) < CACHED_BATCHES:
                    self._decoded[start] = pixels
            yield preprocess.normalise(pixels)

    def _written(self, integers: frozenset[Unit]) -> Converted:
        """Return the model in which these units run on integers."""
        model = self.as_file(self._calibrated.write(integers))
        share = self._calibrated.integer_share(integers)
        return Converted(model, share, self._calibrated.float_layers(integers))

    def _mixed(self) -> Converted:
        """Return the mix of int8 and float with the most integer MACs that stays within the budget.

        Each mix is scored on some `val` images, and its drop rescales the predicted noise for the
        next try. If no mix is within the budget, the most accurate one is returned.
        """
        calibrated, mixer = self._calibrated, self._calibrated.mixer
        tried: dict[frozenset[Unit], float] = {}
        integers = mixer.integers(0)
        self.convert("int8")  # With this cached, a resumed run needs no second calibration.
        while integers not in tried and len(tried) < TRIES:
            model = self._written(integers).model
            logits = Classifier(model).logits(self._val[: self._checked], "Trying mixed precision")
            exact = self.original[: len(logits)]
            tried[integers] = drop = self._reader.task.expected_drop(logits, exact)
            most = AIM * mixer.noise(integers) * self.allowed / (drop + 1e-12)
            integers = _first(PRICES, mixer.integers, lambda x: mixer.noise(x) <= most)  # noqa: B023
            if calibrated.integer_share(integers) < self.min_share:
                integers = self._least_noisy
        if accurate := [each for each in tried if tried[each] <= self.allowed]:
            return self._written(max(accurate, key=calibrated.integer_share))
        return self._written(min(tried, key=lambda each: tried[each]))

    @cached_property
    def _least_noisy(self) -> frozenset[Unit]:
        """The mix with the least noise that still has `min_share` of its MACs on integers.

        Noise is given a high price, and the value of a MAC is raised until the share is reached.
        If it never is, every layer runs on integers.
        """
        share, solve = self._calibrated.integer_share, self._calibrated.mixer.integers
        return _first(
            [*MAC_WEIGHTS, None],
            lambda mac_weight: solve(HIGH_PRICE, mac_weight) if mac_weight else solve(price=0),
            lambda integers: share(integers) >= self.min_share,
        )


def _first(
    settings: Sequence[float | None] | np.ndarray,
    solve: Callable[..., frozenset[Unit]],
    is_enough: Callable[[frozenset[Unit]], bool],
) -> frozenset[Unit]:
    """Bisect for the first setting whose solution is enough, and return that solution.

    If none is enough, return the solution at the last setting.
    """
    at = bisect_left(settings, True, hi=len(settings) - 1, key=lambda x: is_enough(solve(x)))
    return solve(settings[at])
