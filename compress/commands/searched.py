"""A run whose recipe gives a budget, and leaves the student to the search."""

from compress.commands.inputs import RunInputs
from compress.commands.result import RunResult, note_teaching, quantized, shipping
from compress.distill.losses import without_features
from compress.distill.stage import prepare_teacher
from compress.export.classifier import Classifier
from compress.quantize.options import QuantizeOptions
from compress.report.schema import Candidate
from compress.runtime import progress
from compress.search.assistant import find_assistant
from compress.search.budget import Budget, Standing, Status
from compress.search.latency import LatencyModel
from compress.search.origins import load_origins
from compress.search.rounds import RoundTrainer
from compress.search.stage import Finalist, search
from compress.search.student import Student, estimated_mb
from compress.search.validation import Validation
from compress.search.workshop import Workshop
from compress.targets.target import timed

TEACHER_SHARE = 0.25
ROOMY = 0.95  # of a limit, since the final size and timing will differ a little
QAT_SHARE = 0.1  # kept back when integers are forced


def search_for_student(inputs: RunInputs) -> RunResult:
    recipe, teacher, views = inputs.recipe, inputs.teacher, inputs.views
    assert recipe.search and recipe.distill
    progress.step("Searching for a student", inputs.clock)
    origins, files = list(load_origins(recipe, teacher)), {"teacher": inputs.teacher_export.file}
    answers = Classifier(files["teacher"].model).logits(inputs.val.files, "Scoring the teacher")
    val = Validation(inputs.val, teacher.task, answers, recipe.search.margin, recipe.is_balanced)
    latency = LatencyModel.fit(inputs.target)
    teacher_ms = _teacher_ms(inputs, latency)

    reserve = inputs.reserve.to_finish(None, QuantizeOptions.of(recipe), len(inputs.val))
    clock = inputs.clock.part(1 - QAT_SHARE * recipe.forces_integers, reserve)
    assistant, active_teacher = recipe.assistant, inputs.active_teacher
    if not (assistant or recipe.student) and (
        found := find_assistant(origins, teacher_ms, val, latency, recipe.allowed_drop)
    ):
        assistant, active_teacher = found.name, found.network
    options = recipe.distill
    if not active_teacher.lead.structure.stages:  # With no feature maps, its answers must do.
        options = options.updated(loss=without_features(options.loss))
    targets = prepare_teacher(
        active_teacher, views, options, clock.part(TEACHER_SHARE), recipe.scratch, inputs.device
    )
    trainer = RoundTrainer(targets, views, options, inputs.device)
    budget = Budget(recipe.allowed_drop, recipe.latency, recipe.size)
    shop = Workshop(recipe, trainer, budget, teacher, val, inputs.target, latency)
    finalist = search(shop, origins, teacher_ms, clock)

    finalist = finalist if finalist and _beats_teacher(inputs, shop, finalist) else None
    candidates = [_describe(shop, student, finalist) for student in shop.students]
    if not finalist:
        unused = ("search", "shrink", "student", "student_weights", "assistant", "distill")
        explicit = recipe.updated(**dict.fromkeys(unused))
        return quantized(inputs, RunResult(explicit, files, candidates=candidates), None)

    student = finalist.student
    assert student.file
    explicit = recipe.updated(
        search=None,
        shrink=None,
        student=student.origin.name,
        assistant=assistant,
        protect=recipe.protect if student.origin.name == recipe.student else [],
        distill=options.updated(views=targets.views_an_image if targets else 0),
        rounds=student.rounds,
    )
    note_teaching(assistant, targets)
    files["distilled"] = student.file
    result = RunResult(explicit, files, student.origin.network, student.losses, candidates)
    progress.step("Quantizing", inputs.clock)
    quantizer = shop.quantizer(student.file)
    return shipping(inputs, result, None, quantizer, finalist.variant, student.variants)


def _teacher_ms(inputs: RunInputs, latency: LatencyModel) -> float:
    """As the latency model reads it, unless that knows too few of its layers."""
    structure = inputs.teacher.structure
    if 2 * sum(layer.macs for layer in structure.layers) > structure.macs:
        return latency(structure.layers)
    return _measured_teacher_ms(inputs)


def _measured_teacher_ms(inputs: RunInputs) -> float:
    return timed(inputs.target, [inputs.teacher_export.file.model])[0].p50


def _beats_teacher(inputs: RunInputs, shop: Workshop, finalist: Finalist) -> bool:
    """The teacher always meets a budget on the drop, so a student must too, and be faster."""
    standing = shop.standing(finalist.variant)
    outcome = shop.budget.outcome(standing)
    if shop.budget.limits_cost:
        teacher = Standing(
            standing.verdict, _measured_teacher_ms(inputs), estimated_mb(inputs.teacher)
        )
        if shop.budget.excess(teacher) > ROOMY or standing.verdict.drop <= 0:
            return True
        progress.note("The teacher fits the limits and is more accurate, so it was quantized.")
        return False
    if outcome is Status.MISSED:
        progress.note(
            f"No student came within the budget on val; the closest, {finalist.student}, "
            f"lost about {standing.verdict.drop:.1f} points. The teacher was quantized instead. "
            "More --time, more training images or a larger --max-drop would help."
        )
        return False
    if standing.ms > 0.5 * _teacher_ms(inputs, shop.latency):
        before, after = timed(
            inputs.target, [inputs.teacher_export.file.model, finalist.variant.model]
        )
        if after.p50 >= before.p50:
            progress.note("No student was faster than the teacher, which was quantized instead.")
            return False
    if outcome is Status.MET_WITHOUT_MARGIN:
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
