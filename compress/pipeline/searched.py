"""A run whose recipe gives a budget, and leaves the student to the search."""

from compress import progress
from compress.export.runtime import Classifier
from compress.pipeline.state import RunState
from compress.recipe import Loss
from compress.report.schema import Candidate
from compress.search.assistant import find_assistant
from compress.search.budget import Budget, Outcome, Standing
from compress.search.latency import LatencyModel
from compress.search.origins import load_origins
from compress.search.stage import Finalist, search
from compress.search.student import Student, estimated_mb
from compress.search.validation import Validation
from compress.search.workshop import Workshop
from compress.targets.target import timed

TEACHER_SHARE = 0.25
ROOMY = 0.95  # of a limit, since the final size and timing will differ a little
QAT_SHARE = 0.1  # kept back when integers are forced


def search_for_student(state: RunState) -> None:
    recipe, views = state.recipe, state.views
    origins = list(load_origins(recipe, state.teacher))
    state.export_teacher()
    recipe = state.recipe
    assert recipe.search and recipe.distill
    answers = Classifier(state.files["teacher"].model).logits(
        state.val.files, "Scoring the teacher"
    )
    val = Validation(
        state.val, state.teacher.labels, answers, recipe.search.margin, recipe.is_balanced
    )
    latency = LatencyModel.fit(state.target)
    teacher_ms = _teacher_ms(state, latency)

    clock = state.clock.part(1 - QAT_SHARE * recipe.forces_integers, state.seconds_to_finish())
    if not (recipe.assistant or recipe.student) and (
        assistant := find_assistant(origins, teacher_ms, val, latency, recipe.allowed_drop)
    ):
        state.chose(assistant=assistant.name)
        state.tutor = assistant.network
    options = recipe.distill
    if not state.tutor.lead.structure.stages:  # With no feature maps, its answers must do.
        loss = options.loss.model_dump(include={"labels", "kd", "logits"})
        options = options.model_copy(update={"loss": Loss(**loss)})
    teacher = state.prepare_teacher(options, clock.part(TEACHER_SHARE))
    budget = Budget(recipe.allowed_drop, recipe.latency, recipe.size)
    shop = Workshop(
        recipe,
        options,
        budget,
        state.teacher,
        teacher,
        views,
        val,
        state.target,
        latency,
        state.device,
    )
    finalist = search(shop, origins, teacher_ms, clock)
    state.chose(search=None, shrink=None)

    if not finalist or not _beats_teacher(state, shop, finalist):
        state.candidates = [_describe(shop, student, None) for student in shop.students]
        state.chose(student=None, student_weights=None, assistant=None, distill=None)
        state.quantize()
        return
    student = finalist.student
    assert student.file
    state.candidates = [_describe(shop, each, finalist) for each in shop.students]
    if student.origin.name != recipe.student:
        state.chose(protect=[])  # It names the teacher's modules.
    cached = teacher.views_an_image if teacher else 0
    distill = options.model_copy(update={"views": cached})
    state.chose(student=student.origin.name, distill=distill, rounds=student.rounds)
    state.start = student.origin.network
    state.losses = student.losses
    state.note_teaching(teacher)
    state.files["distilled"] = student.file
    state.ship(shop.quantizer(student.file), finalist.variant, student.variants)


def _teacher_ms(state: RunState, latency: LatencyModel) -> float:
    """As the latency model reads it, unless that knows too few of its layers."""
    structure = state.teacher.structure
    if 2 * sum(layer.macs for layer in structure.layers) > structure.macs:
        return latency(structure.layers)
    return _measured_teacher_ms(state)


def _measured_teacher_ms(state: RunState) -> float:
    return timed(state.target, [state.files["teacher"].model])[0].p50


def _beats_teacher(state: RunState, shop: Workshop, finalist: Finalist) -> bool:
    """The teacher always meets a budget on the drop, so a student must too, and be faster."""
    standing = shop.standing(finalist.variant)
    outcome = shop.budget.outcome(standing)
    if shop.budget.limits_cost:
        teacher = Standing(
            standing.verdict, _measured_teacher_ms(state), estimated_mb(state.teacher)
        )
        if shop.budget.excess(teacher) > ROOMY or standing.verdict.drop <= 0:
            return True
        progress.note("The teacher fits the limits and is more accurate, so it was quantized.")
        return False
    if outcome is Outcome.MISSED:
        progress.note(
            f"No student came within the budget on val; the closest, {finalist.student}, "
            f"lost about {standing.verdict.drop:.1f} points. The teacher was quantized instead. "
            "More --time, more training images or a larger --max-drop would help."
        )
        return False
    if standing.ms > 0.5 * _teacher_ms(state, shop.latency):
        before, after = timed(state.target, [state.files["teacher"].model, finalist.variant.model])
        if after.p50 >= before.p50:
            progress.note("No student was faster than the teacher, which was quantized instead.")
            return False
    if outcome is Outcome.MET_WITHOUT_MARGIN:
        progress.note(
            "The student met the budget on val, but not by the margin. More --time would help."
        )
    return True


def _describe(shop: Workshop, student: Student, finalist: Finalist | None) -> Candidate:
    chosen = bool(finalist and finalist.student is student)
    standing = student.standing
    if finalist and chosen:
        standing = shop.standing(finalist.variant)
    elif student.variants:
        standing = min(map(shop.standing, student.variants), key=shop.budget.promise)
    return Candidate(
        origin=str(student.origin),
        resolution=student.network.preprocess.size,
        macs=student.network.structure.macs,
        steps=len(student.losses),
        val_top1=standing.verdict.top1,
        val_drop=standing.verdict.drop,
        latency_ms=standing.ms,
        measured=bool(student.variants),
        chosen=chosen,
    )
