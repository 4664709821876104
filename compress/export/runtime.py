"""Running an exported file in ONNX Runtime, from the file alone and without torch."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime as ort

from compress import journal
from compress.data.preprocess import Preprocess
from compress.data.source import Source, names_of
from compress.data.splits import Split
from compress.errors import InputError
from compress.parallel import each_chunk
from compress.paths import utf8_path
from compress.targets.agent import session_options

BATCH = 8
MADE_FROM = "made_from"  # the key, in a file's metadata, of its validation images' fingerprint


class NotFinite(InputError):
    """A model's outputs are not numbers."""


def model_file(given: str | Path) -> Path:
    """The file that a user means: a run folder stands for its model."""
    path = Path(given).expanduser()
    return path / "model.onnx" if path.is_dir() else path


def open_session(
    model: bytes | Path, threads: int = 1, options: ort.SessionOptions | None = None
) -> ort.InferenceSession:
    options = session_options(threads, options)
    if isinstance(model, bytes):
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    if not model.is_file():
        raise InputError(f"There is no file {model}. Name an .onnx file, such as run/model.onnx.")
    try:
        with utf8_path(model) as path:
            return ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise InputError(
            f"ONNX Runtime cannot load {model}. Name an .onnx file there.\n{error}"
        ) from error


def computes_in_integers(model: bytes) -> bool:
    return b"QuantizeLinear" in model or b"QLinear" in model


class Classifier:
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

    def feed(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        return {self.input.name: pixels if self.takes_pixels else self.preprocess.normalise(pixels)}

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """Return the logits of a uint8 batch. Raise NotFinite if they name no class."""
        logits: np.ndarray = self.session.run(None, self.feed(pixels))[0]
        if not np.isfinite(logits.max(axis=-1)).all():  # Minus infinity only rules a class out.
            raise NotFinite(
                "The model's outputs are NaN or infinite, so it gives no answer. Its weights may "
                "be damaged, or its training may have diverged: train or export it again."
            )
        return logits

    def batches(self, files: Sequence[Source], title: str = "Classifying") -> Iterator[np.ndarray]:
        # One single-threaded call a core gets through more images than one call on all cores.
        return each_chunk(lambda part: self.run(self.preprocess.read(part)), files, BATCH, title)

    def logits(self, files: Sequence[Source], title: str = "Classifying") -> np.ndarray:
        def work(step: journal.Step) -> list[bytes]:
            done: list[bytes] = step.resumed() or []
            for answers in self.batches(files[len(done) * BATCH :], title):
                done.append(answers.astype(np.float32).tobytes())
                step.save_if_due(lambda: done)
            return done

        parts = journal.kept("answers", lambda: [self.model, names_of(files)], work)
        return np.frombuffer(bytearray().join(parts), np.float32).reshape(len(files), -1)

    def right(self, split: Split, title: str = "Classifying") -> np.ndarray:
        """Whether it is right on each image."""
        targets = split.targets(self.labels)
        return self.logits(split.files, title).argmax(1) == targets


def softmax(logits: np.ndarray) -> np.ndarray:
    exponents = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponents / exponents.sum(axis=1, keepdims=True)
