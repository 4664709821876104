"""The export stage, which writes the float model and checks it against PyTorch."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from compress.config.fields import InputType, Precision
from compress.data.checks import fingerprint
from compress.data.source import Source
from compress.errors import StageError
from compress.export.classifier import MADE_FROM, Classifier
from compress.export.convert import export
from compress.networks.network import Network
from compress.runtime import progress, step_cache

PARITY_IMAGES = 5  # The exporter traces two, so this also tests the dynamic batch axis.
PARITY_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Exported:
    """A network and the ONNX model that was exported from it."""

    network: Network
    model: bytes
    parity: float  # the float file's largest error in a logit, as a share of the largest logit
    precision: Precision = "float32"


def export_checked(
    network: Network, input_type: InputType, files: Sequence[Source], name: str
) -> Exported:
    """Export the network, and check its parity with PyTorch on the first of `files`.

    The model stores a fingerprint of `files`, from which `eval` can tell which data it has seen.
    `name` is shown in the progress display. The result is cached.
    """
    made_from = fingerprint(files)

    def work(_: step_cache.Step) -> tuple[bytes, float]:
        with progress.task(f"Exporting: {name}"):
            graph = export(network, input_type)
            graph.metadata_props.add(key=MADE_FROM, value=json.dumps(made_from))
            model = graph.SerializeToString()
            return model, check_parity(network, model, files)

    done = step_cache.cached("export", lambda: [network.identity, input_type, made_from], work)
    return Exported(network, *done)


def check_parity(network: Network, model: bytes, files: Sequence[Source]) -> float:
    """Return the model's largest logit error against PyTorch, relative to the largest logit.

    Raise StageError if it exceeds PARITY_TOLERANCE.
    """
    classifier = Classifier(model)
    pixels = network.preprocess.read(files[:PARITY_IMAGES])
    expected = network.logits(torch.from_numpy(network.preprocess.normalise(pixels))).numpy()
    difference = np.abs(classifier.run(pixels) - expected).max()
    error = float(difference / (np.abs(expected).max() + 1e-12))
    if not error <= PARITY_TOLERANCE:
        raise StageError(
            f"The export of {network.architecture} differs from PyTorch by {error:.2%} of its "
            "largest logit. Look for randomness or state in its forward pass."
        )
    return error
