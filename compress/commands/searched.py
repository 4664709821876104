"""A run whose recipe gives a budget, and leaves the student to the search."""

from compress.commands.inputs import RunInputs
from compress.commands.result import RunResult, note_teaching, quantize_best, with_final_model
from compress.distill.losses import without_features
from compress.distill.stage import prepare_teacher
from compress.export.classifier import Classifier
from compress.quantize.options import QuantizeOptions
from compress.report.schema import Candidate
from compress.runtime import progress
from compress.search.assistant import find_assistant
from compress.search.backbones import load_backbones
from compress.search.budget import Budget, Status, TrialResult
from compress.search.evaluator import Evaluator
from compress.search.latency import LatencyModel
from compress.search.rounds import RoundTrainer
from compress.search.stage import Finalist, search
from compress.search.student import Student, estimated_mb
from compress.search.validation import Validation
from compress.targets.target import timed

TEACHER_SHARE = 0.25
SAFE_SHARE = 0.95  # of a limit, since the final size and timing will differ a little
QAT_SHARE = 0.1  # of the time, reserved for QAT when integers are forced


def search_for_student(inputs: RunInputs) -> RunResult:
    """Search for the best student and quantize it. If none beats the teacher, quantize that."""
    recipe, teacher, views = inputs.recipe, inputs.teacher, inputs.views
    assert recipe.search and recipe.distill
    progress.step("Searching for a student", inputs.clock)
    backbones, files = (
        list(load_backbones(recipe, teacher)),
        {"teacher": inputs.teacher_export.file},
    )
    answers = Classifier(files["teacher"].model).logits(inputs.val.files, "Scoring the teacher")
    val = Validation(inputs.val, teacher.task, answers, recipe.search.margin, recipe.is_balanced)
    latency = LatencyModel.fit(inputs.target)
    teacher_ms = _teacher_ms(inputs, latency)

    reserve = inputs.reserve.to_finish(None, QuantizeOptions.of(recipe), len(inputs.val))
    clock = inputs.clock.part(1 - QAT_SHARE * recipe.forces_integers, reserve)
    assistant, active_teacher = recipe.assistant, inputs.active_teacher
    if not (assistant or recipe.student) and (
        found := find_assistant(backbones, teacher_ms, val, latency, recipe.allowed_drop)
    ):
        assistant, active_teacher = found.name, found.network
    options = recipe.distill
    if not active_teacher.first_member.structure.stages:  # It has no feature maps to distill from.
        options = options.updated(loss=without_features(options.loss))
    targets = prepare_teacher(
        active_teacher, views, options, clock.part(TEACHER_SHARE), recipe.scratch, inputs.device
    )
    trainer = RoundTrainer(targets, views, options, inputs.device)
    budget = Budget(recipe.allowed_drop, recipe.latency, recipe.size)
    evaluator = Evaluator(recipe, trainer, budget, teacher, val, inputs.target, latency)
    finalist = search(evaluator, backbones, teacher_ms, clock)

    finalist = finalist if finalist and _beats_teacher(inputs, evaluator, finalist) else None
    candidates = [_describe(evaluator, student, finalist) for student in evaluator.students]
    if not finalist:
        unused = ("search", "shrink", "student", "student_weights", "assistant", "distill")
        explicit = recipe.updated(**dict.fromkeys(unused))
        return quantize_best(inputs, RunResult(explicit, files, candidates=candidates), None)

    student = finalist.student
    assert student.file
    explicit = recipe.updated(
        search=None,
        shrink=None,
        student=student.backbone.name,
        assistant=assistant,
        protect=recipe.protect if student.backbone.name == recipe.student else [],
        distill=options.updated(views=targets.views_per_image if targets else 0),
        rounds=student.rounds,
    )
    note_teaching(assistant, targets)
    files["distilled"] = student.file
    result = RunResult(explicit, files, student.backbone.network, student.losses, candidates)
    progress.step("Quantizing", inputs.clock)
    quantizer = evaluator.quantizer(student.file)
    models = student.quantized_models
    return with_final_model(inputs, result, None, quantizer, finalist.quantized, models)


def _teacher_ms(inputs: RunInputs, latency: LatencyModel) -> float:
    """Return the teacher's modelled latency, or time it if too few of its layers are known."""
    structure = inputs.teacher.structure
    if 2 * sum(layer.macs for layer in structure.layers) > structure.macs:
        return latency(structure.layers)
    return _measured_teacher_ms(inputs)


def _measured_teacher_ms(inputs: RunInputs) -> float:
    return timed(inputs.target, [inputs.teacher_export.file.model])[0].p50


def _beats_teacher(inputs: RunInputs, evaluator: Evaluator, finalist: Finalist) -> bool:
    """Return whether to ship the finalist and not the teacher. If not, note the reason.

    The teacher always meets a budget on the drop, so a student must meet it too, and be faster.
    """
    result = evaluator.result_of(finalist.quantized)
    outcome = evaluator.budget.outcome(result)
    if evaluator.budget.limits_cost:
        cost = _measured_teacher_ms(inputs), estimated_mb(inputs.teacher)
        teacher = TrialResult(result.score, *cost)
        if evaluator.budget.excess(teacher) > SAFE_SHARE or result.score.drop <= 0:
            return True
        progress.note("The teacher fits the limits and is more accurate, so it was quantized.")
        return False
    if outcome is Status.MISSED:
        progress.note(
            f"No student came within the budget on val; the closest, {finalist.student}, "
            f"lost about {result.score.drop:.1f} points. The teacher was quantized instead. "
            "More --time, more training images or a larger --max-drop would help."
        )
        return False
    if result.ms > 0.5 * _teacher_ms(inputs, evaluator.latency):
        models = [inputs.teacher_export.file.model, finalist.quantized.model]
        before, after = timed(inputs.target, models)
        if after.p50 >= before.p50:
            progress.note("No student was faster than the teacher, which was quantized instead.")
            return False
    if outcome is Status.MET_WITHOUT_MARGIN:
        progress.note(
            "The student met the budget on val, but not by the margin. More --time would help."
        )
    return True


def _describe(evaluator: Evaluator, student: Student, finalist: Finalist | None) -> Candidate:
    """Return a student's row in the report, with measured figures where there are any."""
    chosen = bool(finalist and finalist.student is student)
    result = student.result
    if finalist and chosen:
        result = evaluator.result_of(finalist.quantized)
    elif student.quantized_models:
        result = min(evaluator.measured_results(student), key=evaluator.budget.screening_rank)
    return Candidate(
        origin=str(student.backbone),
        resolution=student.network.preprocess.size,
        macs=student.network.structure.macs,
        steps=len(student.losses),
        val_top1=result.score.top1,
        val_drop=result.score.drop,
        latency_ms=result.ms,
        measured=bool(student.quantized_models),
        chosen=chosen,
    )
