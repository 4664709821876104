"""How long a run needs after training, judged from the exports and inference before it."""

from dataclasses import dataclass, field
from pathlib import Path

from compress.clock import Clock
from compress.export.runtime import BATCH, Classifier
from compress.export.stage import Exported, export_checked
from compress.networks.network import Network
from compress.parallel import cores
from compress.recipe import InputForm, Recipe
from compress.targets.timing import timing_seconds

OVERHEAD = 4  # seconds: the quantizer's graph passes, naming the hardware, writing
UNKNOWN_STUDENT = 0.005  # seconds an image on one core, decoding included


@dataclass
class Finishing:
    sample: list[Path]
    input_form: InputForm
    export_seconds: float = 0.0  # of the latest export
    paces: list[float] = field(
        default_factory=list
    )  # seconds an image on all cores, for each export

    def export(self, network: Network, stage: str) -> Exported:
        watch = Clock()
        file = export_checked(network, self.input_form, self.sample, stage)
        self.export_seconds = watch.elapsed

        classifier, sample = Classifier(file.model), self.sample[: 2 * BATCH * cores()]
        watch = Clock()
        classifier.logits(sample)
        self.paces.append(watch.elapsed / len(sample))
        return file

    def seconds_to_score(self, images: int) -> float:
        """For one more export of the latest network, and its answers on some images."""
        return self.export_seconds + images * self.paces[-1]

    def seconds_to_publish(self, recipe: Recipe, val: int, test: int) -> float:
        """The same, with the choice of its precision and the report.

        Before any student exists, one is assumed that is a few times faster than the teacher.
        """
        teacher = self.paces[0]
        student = (
            self.paces[-1] if len(self.paces) > 1 else min(teacher / 3, UNKNOWN_STUDENT / cores())
        )
        student_passes = 3 * (val + test) + 10 * recipe.calibration_images
        call = cores() * recipe.batch
        timing = timing_seconds(call * (teacher + 3 * student)) + timing_seconds(call * 2 * student)
        return self.export_seconds + student_passes * student + test * teacher + timing + OVERHEAD
