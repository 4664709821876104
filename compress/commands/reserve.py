"""Estimating the time that a run must reserve for its last stages, from its earlier exports."""

from dataclasses import dataclass

from compress.config.fields import InputType
from compress.data.source import Source
from compress.export.classifier import BATCH, Classifier
from compress.export.stage import Exported, export_checked
from compress.networks.network import Network
from compress.quantize.options import QuantizeOptions
from compress.runtime.clock import Clock
from compress.runtime.parallel import cores
from compress.targets.timing import timing_seconds

OVERHEAD = 4  # seconds for the quantizer's graph passes, naming the hardware, and writing
CALIBRATION_COST = 20  # inferences for each calibration image
UNKNOWN_STUDENT = 0.005  # seconds per image on one core, decoding included


@dataclass(frozen=True)
class TimedExport:
    """An exported file, with the time that it took to export and to run."""

    file: Exported
    export_seconds: float
    seconds_per_image: float  # on all cores, decoding included


def timed_export(
    network: Network, input_type: InputType, sample: list[Source], stage: str
) -> TimedExport:
    """Export the network, and time both the export and inference on the sample."""
    watch = Clock()
    file = export_checked(network, input_type, sample, stage)
    export_seconds, sample = watch.elapsed, sample[: 2 * BATCH * cores()]
    classifier, watch = Classifier(file.model), Clock()
    list(classifier.batches(sample, "Timing"))
    return TimedExport(file, export_seconds, watch.elapsed / len(sample))


@dataclass(frozen=True)
class Reserve:
    """Estimates the seconds that the last stages of a run will need."""

    teacher: TimedExport
    slowness: float  # the target's latency over this machine's
    test_images: int
    teacher_is_tested: bool  # It has already answered the test images, to label them.

    def to_finish(self, student: TimedExport | None, options: QuantizeOptions, val: int) -> float:
        """Return the seconds to export a student like this one, quantize it and report."""
        each = self._seconds_per_image(student)
        passes = (len(options.precisions) - 1) * val + CALIBRATION_COST * options.calibration_images
        quantizing = OVERHEAD + passes * each + timing_seconds(cores() * self.slowness * 3 * each)
        return (student or self.teacher).export_seconds + quantizing + self.to_report(student, val)

    def to_report(self, student: TimedExport | None, val: int, files: int = 3) -> float:
        """Return the seconds to score one more model on `val` images, and to report.

        `files` is how many files of the student are tested.
        """
        teacher, each = self.teacher.seconds_per_image, self._seconds_per_image(student)
        timing = timing_seconds(cores() * self.slowness * (teacher + 3 * each))
        testing = self.test_images * (files * each + teacher * (not self.teacher_is_tested))
        return val * each + testing + timing + OVERHEAD

    def _seconds_per_image(self, student: TimedExport | None) -> float:
        """Return the student's seconds per image, or a guess if there is no student yet."""
        unknown = min(self.teacher.seconds_per_image / 3, UNKNOWN_STUDENT / cores())
        return student.seconds_per_image if student else unknown
