"""Running an exported file in ONNX Runtime, from the file alone and without torch."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from compress.data.preprocess import Preprocess
from compress.data.source import Source, names_of
from compress.data.splits import Split
from compress.errors import InputError
from compress.graph.session import open_session
from compress.runtime import step_cache
from compress.runtime.parallel import each_chunk
from compress.tasks.classification import Classification

BATCH = 8
MADE_FROM = "made_from"  # the key, in a file's metadata, of its validation images' fingerprint


class NotFinite(InputError):
    """An error raised when a model's outputs are NaN or infinite."""


class Classifier:
    """An exported model in an ONNX Runtime session, with its labels and preprocessing.

    The constructor raises InputError if the file's metadata does not state them.
    """

    def __init__(self, model: bytes | Path) -> None:
        self.model, self.session = model, open_session(model)
        self.input = self.session.get_inputs()[0]
        self.takes_pixels = self.input.type == "tensor(uint8)"
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.made_from: str | None = json.loads(metadata.get(MADE_FROM, "null"))
        try:
            self.labels: list[str] = json.loads(metadata["labels"])
            self.preprocess = Preprocess.model_validate_json(metadata["preprocess"])
        except (KeyError, ValueError) as error:
            raise InputError(
                "The model's metadata does not state its `labels` and `preprocess`. "
                "Use a file that edge-compress wrote."
            ) from error
        self.task = Classification(tuple(self.labels))

    def feed(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        """Return the session's inputs for a uint8 NHWC batch, normalised if the model needs it."""
        return {self.input.name: pixels if self.takes_pixels else self.preprocess.normalise(pixels)}

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """Return the logits of a uint8 batch. Raise NotFinite if a row has no finite maximum."""
        logits: np.ndarray = self.session.run(None, self.feed(pixels))[0]
        if not np.isfinite(logits.max(axis=-1)).all():  # Minus infinity only rules a class out.
            raise NotFinite(
                "The model's outputs are NaN or infinite, so it gives no answer. Its weights may "
                "be damaged, or its training may have diverged: train or export it again."
            )
        return logits

    def batches(self, files: Sequence[Source], title: str = "Classifying") -> Iterator[np.ndarray]:
        """Yield the logits of the files, one batch at a time and in order.

        Each core runs its own single-threaded batch, which is faster than one batch on all cores.
        """
        return each_chunk(lambda part: self.run(self.preprocess.read(part)), files, BATCH, title)

    def logits(self, files: Sequence[Source], title: str = "Classifying") -> np.ndarray:
        """Return the logits of all the files. The result is cached, and the work can resume."""

        def work(step: step_cache.Step) -> list[bytes]:
            done: list[bytes] = step.resumed() or []
            for answers in self.batches(files[len(done) * BATCH :], title):
                done.append(answers.astype(np.float32).tobytes())
                step.save_if_due(lambda: done)
            return done

        parts = step_cache.cached("answers", lambda: [self.model, names_of(files)], work)
        return np.frombuffer(bytearray().join(parts), np.float32).reshape(len(files), -1)

    def right(self, split: Split, title: str = "Classifying") -> np.ndarray:
        """Return whether the model is right on each image."""
        targets = self.task.targets(split)
        return self.task.right(self.logits(split.files, title), targets)

    def labelled(self, split: Split) -> Split:
        """Return the split with the model's predictions as its labels."""
        logits = self.logits(split.files, "Labelling with the teacher")
        return replace(split, names=self.task.names(logits))
