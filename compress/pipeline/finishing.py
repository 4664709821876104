"""How long a run needs after training, judged from the exports and inference before it."""

from dataclasses import dataclass, field

from compress.clock import Clock
from compress.data.source import Source
from compress.export.runtime import BATCH, Classifier
from compress.export.stage import Exported, export_checked
from compress.networks.network import Network
from compress.parallel import cores
from compress.recipe import InputForm, Recipe
from compress.targets.timing import timing_seconds

OVERHEAD = 4  # seconds: the quantizer's graph passes, naming the hardware, writing
CALIBRATION_COST = 20  # inferences for each calibration image
UNKNOWN_STUDENT = 0.005  # seconds an image on one core, decoding included


@dataclass
class Finishing:
    sample: list[Source]
    input_form: InputForm
    tested: bool = False  # whether the teacher answers test at the start, to label it
    slowness: float = 1  # of the target
    export_seconds: float = 0.0  # of the latest export
    paces: list[float] = field(default_factory=list)  # each export's seconds an image

    def export(self, network: Network, stage: str) -> Exported:
        watch = Clock()
        file = export_checked(network, self.input_form, self.sample, stage)
        self.export_seconds = watch.elapsed

        classifier, sample = Classifier(file.model), self.sample[: 2 * BATCH * cores()]
        watch = Clock()
        list(classifier.batches(sample, "Timing"))
        self.paces.append(watch.elapsed / len(sample))
        return file

    def seconds_to_score(self, images: int) -> float:
        """For one more export of the latest network, and its answers on some images."""
        return self.export_seconds + images * self.paces[-1]

    def seconds_to_publish(self, recipe: Recipe, val: int, test: int) -> float:
        """The same, with the choice of its precision and the report."""
        passes = (len(recipe.precisions) - 1) * val + CALIBRATION_COST * recipe.calibration_images
        timing = timing_seconds(cores() * self.slowness * 3 * self._student)
        quantizing = OVERHEAD + passes * self._student + timing
        return self.export_seconds + quantizing + self.seconds_to_report(val, test)

    def seconds_to_report(self, val: int, test: int) -> float:
        """For one last form's answers on val, and the report."""
        teacher, student = self.paces[0], self._student
        timing = timing_seconds(cores() * self.slowness * (teacher + 3 * student))
        return (val + 3 * test) * student + test * teacher * (not self.tested) + timing + OVERHEAD

    @property
    def _student(self) -> float:
        """Before any student exists, one is assumed a few times faster than the teacher."""
        unknown = min(self.paces[0] / 3, UNKNOWN_STUDENT / cores())
        return self.paces[-1] if len(self.paces) > 1 else unknown
