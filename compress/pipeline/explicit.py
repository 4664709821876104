"""A run whose recipe says what student to make."""

from compress import progress
from compress.clock import Clock
from compress.distill.blend import blended
from compress.distill.features import feature_layers
from compress.distill.stage import distill
from compress.networks.network import Network
from compress.networks.students import named_student, protected, trainable
from compress.pipeline.state import RunState
from compress.recipe import Distill, Shrink
from compress.shrink.head_fit import fit_head
from compress.shrink.stage import shrink

HALF_WIDTH = Shrink(width=0.5)
TEACHER_SHARE = 1 / 3
FEW_STEPS = 100


def follow_recipe(state: RunState) -> None:
    recipe, student = state.recipe, state.teacher.lead
    state.chose(search=None)
    if recipe.student:
        student = named_student(recipe, recipe.student, state.teacher)
    else:
        student = trainable(student) if recipe.shrink or recipe.distill else student
        student = protected(student, recipe.protect)
    state.start = student
    if recipe.distill:  # A wrong layer name fails before the long work.
        feature_layers(state.tutor, "teacher", recipe.distill)
        feature_layers(student, "student", recipe.distill)
    state.export_teacher()

    if recipe.distill and recipe.rounds:
        _replay_rounds(state, student, recipe.distill)
    else:
        student = _shrink(state, student)
        if recipe.distill:
            _distill(state, student, recipe.distill)
    state.quantize()


def _shrink(state: RunState, student: Network) -> Network:
    recipe = state.recipe
    if cut := recipe.shrink or (HALF_WIDTH if recipe.distill and not recipe.student else None):
        student, cut = shrink(student, state.views, cut)
        state.chose(shrink=cut)
        state.export("pruned", student)
    elif recipe.student:
        student = fit_head(student, state.views) if student.blank_head else student
        state.export("student", student)
    return student


def _distill(state: RunState, student: Network, options: Distill) -> None:
    clock = state.clock.part(reserve=state.seconds_to_finish())
    teacher = state.prepare_teacher(options, clock.part(TEACHER_SHARE))
    trained, explicit = distill(teacher, student, state.views, options, clock, state.device)
    if len(trained.losses) < FEW_STEPS and options.timed:
        progress.note(f"There was time for only {len(trained.losses)} steps. Give more --time.")
    state.note_teaching(teacher)
    state.chose(distill=explicit)
    state.losses = trained.losses
    state.export("distilled", trained.network)


def _replay_rounds(state: RunState, student: Network, options: Distill) -> None:
    teacher = state.prepare_teacher(options, Clock())
    for turn in state.recipe.rounds:
        student, _ = shrink(student, state.views, turn.shrink)
        if turn.steps:
            training = options.model_copy(update=turn.model_dump(exclude={"shrink", "blend"}))
            trained, _ = distill(teacher, student, state.views, training, Clock(), state.device)
            student = blended(student, trained.network, turn.blend)
            state.losses += trained.losses
    state.note_teaching(teacher)
    state.export("distilled", student)
