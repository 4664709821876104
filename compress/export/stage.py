"""The export stage: write the float model, and prove that it computes what PyTorch does."""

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

PARITY_IMAGES = 5  # not the exporter's two, so that the batch axis is proved to be dynamic
PARITY_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Exported:
    network: Network
    model: bytes
    parity: float  # the float file's largest error in a logit, as a share of the largest logit
    precision: Precision = "float32"


def export_checked(
    network: Network, input_type: InputType, files: Sequence[Source], name: str
) -> Exported:
    made_from = fingerprint(files)  # `eval` tells by it which data the model has seen.

    def work(_: step_cache.Step) -> tuple[bytes, float]:
        with progress.task(f"Exporting: {name}"):
            graph = export(network, input_type)
            graph.metadata_props.add(key=MADE_FROM, value=json.dumps(made_from))
            model = graph.SerializeToString()
            return model, check_parity(network, model, files)

    done = step_cache.cached("export", lambda: [network.identity, input_type, made_from], work)
    return Exported(network, *done)


def check_parity(network: Network, model: bytes, files: Sequence[Source]) -> float:
    classifier = Classifier(model)
    pixels = network.preprocess.read(files[:PARITY_IMAGES])
    expected = network.logits(torch.from_numpy(network.preprocess.normalise(pixels))).numpy()
    error = float(
        np.abs(classifier.run(pixels) - expected).max() / (np.abs(expected).max() + 1e-12)
    )
    if not error <= PARITY_TOLERANCE:
        raise StageError(
            f"The export of {network.architecture} differs from PyTorch by {error:.2%} of its "
            "largest logit. Look for randomness or state in its forward pass."
        )
    return error
