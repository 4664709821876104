"""What a run's stages return, and the stage that ends every run: choosing a precision."""

from dataclasses import dataclass, field, replace

from compress.commands.inputs import RunInputs, val_sample
from compress.commands.reserve import TimedExport
from compress.config.recipe import Recipe
from compress.distill.teacher_outputs import TeacherOutputs
from compress.export.stage import Exported
from compress.networks.network import Network
from compress.quantize.options import QuantizeOptions
from compress.quantize.result import PrecisionResult, QuantizedModel
from compress.quantize.stage import Quantizer
from compress.report.schema import Candidate
from compress.runtime import progress

SCORING_SECONDS = 6  # for one precision on val


@dataclass(frozen=True)
class RunResult:
    """The files that a run's stages made, and the history that its report shows."""

    recipe: Recipe  # with every choice made explicit, so that it makes the same model again
    files: dict[str, Exported]  # by stage, the teacher first and the file that ships last
    start: Network | None = None  # the student before any pruning
    losses: list[dict[str, float]] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    precisions: list[PrecisionResult] = field(default_factory=list)
    trials: dict[str, bytes] = field(default_factory=dict)  # a search's saved files, by name


def quantize_best(inputs: RunInputs, result: RunResult, student: TimedExport | None) -> RunResult:
    """Quantize the student, or else the teacher, and return the result with the best precision."""
    progress.step("Quantizing", inputs.clock)
    latest = student or inputs.teacher_export
    val = val_sample(inputs.data, SCORING_SECONDS / latest.seconds_per_image)
    options = QuantizeOptions.of(result.recipe)
    quantizer = Quantizer(latest.file, inputs.views, val, inputs.target, options)
    models = quantizer.models()
    return with_final_model(inputs, result, student, quantizer, quantizer.choose(models), models)


def with_final_model(
    inputs: RunInputs,
    result: RunResult,
    student: TimedExport | None,
    quantizer: Quantizer,
    best: QuantizedModel,
    models: list[QuantizedModel],
) -> RunResult:
    """Return the result with `best` as its file, unless quantization-aware training beats it."""
    clock = inputs.clock.part(reserve=inputs.reserve.to_report(student, len(quantizer.val)))
    if tuned := quantizer.fine_tuned(models, clock):
        best, models = tuned, [*models, tuned]
    chosen = best.result
    if not (chosen.accurate or result.candidates):
        progress.note(
            f"{chosen.precision} is expected to lose {chosen.val_drop:.1f} points to float32. "
            "A lower --integer-share, or --precision auto, would lose less."
        )
    if result.recipe.precision == "int8" != chosen.precision:
        progress.note(
            f"For accuracy, {len(chosen.float_layers)} layers stay in float. "
            "--integer-share 1 leaves none."
        )
    share = {"mixed": quantizer.options.integer_share, "int8": 1}.get(chosen.precision)
    choices = {"precision": chosen.precision, "qat_steps": chosen.qat_steps, "integer_share": share}
    choices["calibration_images"] = quantizer.options.calibration_images
    file = replace(quantizer.file, model=best.model, precision=chosen.precision)
    return replace(
        result,
        recipe=result.recipe.updated(**choices),
        files=result.files | {"quantized": file},
        precisions=[each.result.model_copy(update={"chosen": each is best}) for each in models],
    )


def note_teaching(assistant: str | None, teacher: TeacherOutputs | None) -> None:
    """Add notes if an assistant replaced the teacher, or if some training images went unused."""
    if teacher and assistant:
        progress.note(f"{assistant} taught the student in the teacher's place.")
    if teacher and 0 < teacher.views_per_image < 1:
        seen, images = teacher.cached, len(teacher.views)
        who = "student" if teacher.members is None or len(teacher.members) == seen else "teacher"
        progress.note(f"The {who} saw only {seen:,} of the {images:,} training images.")
