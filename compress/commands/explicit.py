"""A run whose recipe says which student to make."""

from compress.commands.inputs import RunInputs
from compress.commands.reserve import TimedExport, timed_export
from compress.commands.result import RunResult, note_teaching, quantize_best
from compress.config.stages import Distill, Shrink
from compress.distill.loop import Trained
from compress.distill.stage import distill, prepare_teacher
from compress.networks.network import Network
from compress.quantize.options import QuantizeOptions
from compress.runtime import progress
from compress.runtime.clock import Clock
from compress.search.rounds import RoundTrainer
from compress.shrink.head_fit import fit_head
from compress.shrink.stage import shrink

HALF_WIDTH = Shrink(width=0.5)
TEACHER_SHARE = 1 / 3  # of the time, for caching the teacher's outputs
FEW_STEPS = 100


def follow_recipe(inputs: RunInputs) -> RunResult:
    """Prune, distill and quantize as the recipe says, and export the model after each stage."""
    recipe, student, losses = inputs.recipe, inputs.student, []
    files, latest = {"teacher": inputs.teacher_export.file}, None
    pruning, training = recipe.shrink, recipe.distill
    progress.step("Making the student", inputs.clock)

    def export(stage: str, network: Network) -> TimedExport:
        exported = timed_export(network, recipe.input, inputs.val.files, stage)
        files[stage] = exported.file
        return exported

    if training and not (pruning or recipe.student or recipe.rounds):
        pruning = HALF_WIDTH
    if pruning:
        student, pruning = shrink(student, inputs.views, pruning)
        latest = export("pruned", student)
    elif recipe.student and not recipe.rounds:
        student = fit_head(student, inputs.views) if student.unfitted_head else student
        latest = export("student", student)
    if training:
        trained, training = _train(inputs, student, training, latest)
        latest, losses = export("distilled", trained.network), trained.losses

    explicit = recipe.updated(search=None, shrink=pruning, distill=training)
    return quantize_best(inputs, RunResult(explicit, files, inputs.student, losses), latest)


def _train(
    inputs: RunInputs, student: Network, options: Distill, exported: TimedExport | None
) -> tuple[Trained, Distill]:
    """Return the trained student, and the explicit options that train it again."""
    recipe, views, device = inputs.recipe, inputs.views, inputs.device
    reserve = inputs.reserve.to_finish(exported, QuantizeOptions.of(recipe), len(inputs.val))
    clock = Clock() if recipe.rounds else inputs.clock.part(reserve=reserve)
    teacher = prepare_teacher(
        inputs.active_teacher, views, options, clock.part(TEACHER_SHARE), recipe.scratch, device
    )
    note_teaching(recipe.assistant, teacher)
    if recipe.rounds:
        return RoundTrainer(teacher, views, options, device).replay(student, recipe.rounds), options
    trained, explicit = distill(teacher, student, views, options, clock, device)
    if len(trained.losses) < FEW_STEPS and options.timed:
        progress.note(f"There was time for only {len(trained.losses)} steps. Give more --time.")
    return trained, explicit
