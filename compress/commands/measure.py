"""Scoring and timing a run's files, for its report. No choice is made on `test`."""

from collections.abc import Mapping
from statistics import median
from time import perf_counter

import numpy as np

from compress.data.decode import decode
from compress.data.splits import Split
from compress.export.classifier import Classifier
from compress.export.stage import Exported
from compress.report.schema import Stage
from compress.targets.target import Target
from compress.tasks.metrics import accuracy


def measure_stages(
    files: Mapping[str, Exported], test: Split, target: Target
) -> tuple[list[Stage], list[np.ndarray]]:
    """Time and score each stage's file. Return the figures, and each stage's answers on `test`.

    A stage that changed nothing shares the figures of the one before.
    """
    distinct = list(dict.fromkeys(file.model for file in files.values()))
    latencies = dict(zip(distinct, target.measure(distinct), strict=True))
    answers: dict[bytes, np.ndarray] = {}
    stages = []
    for name, file in files.items():
        classifier, network = Classifier(file.model), file.network
        if file.model not in answers:
            logits = classifier.logits(test.files, f"Testing: {name}")
            answers[file.model] = network.task.answers(logits)
        stages.append(
            Stage(
                name=name,
                precision=file.precision,
                resolution=network.preprocess.size,
                **dict(accuracy(answers[file.model] == network.task.targets(test), test.names)),
                latency=latencies[file.model],
                preprocess_ms=_preprocess_ms(classifier, test),
                size_mb=len(file.model) / 1e6,
                parameters=network.structure.parameters,
                macs=network.structure.macs,
                parity=file.parity,
            )
        )
    return stages, [answers[file.model] for file in files.values()]


def _preprocess_ms(classifier: Classifier, test: Split) -> float:
    """Return the median milliseconds to turn a decoded image into the model's input."""
    times = []
    for image in map(decode, test.sample(15).files):
        start = perf_counter()
        classifier.feed(classifier.preprocess.pixels(image)[None])
        times.append(perf_counter() - start)
    return 1e3 * median(times)
