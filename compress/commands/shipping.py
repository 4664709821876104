"""Turning one trial of a search into a run's result, and saying what limited the search."""

from dataclasses import replace

from compress.commands.inputs import MOST_VAL_IMAGES, RunInputs
from compress.commands.result import RunResult, with_final_model
from compress.quantize.result import QuantizedModel
from compress.report.schema import Candidate
from compress.runtime import progress
from compress.search.budget import Budget
from compress.search.evaluator import Evaluator
from compress.search.history import History, Trial
from compress.search.saved import Teaching

MORE_IMAGES = 4  # times as many, which halves a standard error
WORTH_SAYING = 1.1  # times faster


def ship(
    inputs: RunInputs, evaluator: Evaluator, teaching: Teaching, history: History, number: int
) -> RunResult:
    """Return the result that ships this trial, in the fastest precision that serves the budget."""
    recipe, budget, trial = inputs.recipe, evaluator.budget, history.trials[number]
    files = {"teacher": inputs.teacher_export.file}
    candidates = [_describe(budget, history, each, number) for each in history.trials[1:]]
    if number:
        student, backbone = evaluator.students[number], evaluator.backbones[history.backbone(trial)]
        explicit = recipe.updated(
            search=None,
            shrink=None,
            student=backbone.name,
            protect=recipe.protect if backbone.name == recipe.student else [],
            rounds=student.rounds,
            **dict(teaching),
        )
        files["distilled"] = evaluator.files[number][0]
        result = RunResult(explicit, files, backbone.network, student.losses, candidates)
    else:
        unused = ("search", "shrink", "student", "student_weights", "assistant", "distill")
        result = RunResult(recipe.updated(**dict.fromkeys(unused)), files, candidates=candidates)
    progress.step("Quantizing", inputs.clock)
    if number not in evaluator.files:  # There was no time to compare the teacher's precisions.
        quantizer = evaluator.quantizer(files["teacher"])
        if recipe.precision == "auto":
            quantizer = replace(quantizer, options=replace(quantizer.options, precision="float32"))
        models = quantizer.models()
        return with_final_model(inputs, result, None, quantizer, quantizer.choose(models), models)

    margin = budget.margin_after(history.trials[:number])
    ranks = {each.precision: budget.rank(each, margin) for each in trial.measured}
    best = min(ranks, key=lambda precision: ranks[precision])

    def serves(model: QuantizedModel) -> bool:
        """Return whether the model passes if any does. Only the best may be an inaccurate one."""
        precision = model.result.precision
        is_alike = ranks[precision][0] == ranks[best][0]
        return is_alike and (model.result.accurate or precision == best)

    file, models = evaluator.files[number]
    quantizer = evaluator.quantizer(file)
    chosen = quantizer.choose(models, serves)
    return with_final_model(inputs, result, None, quantizer, chosen, models)


def note_outcome(inputs: RunInputs, budget: Budget, history: History, number: int) -> None:
    """Add notes on why the teacher ships, and on the speed that a larger `val` would allow."""
    if not number:
        reason = "was shown to be both faster than the teacher and within the budget on val"
        progress.note(
            f"No student {'served the limits better' if budget.limits_cost else reason}, so the "
            "teacher ships. More --time, more training images or a looser budget would help."
        )
    images = min(MORE_IMAGES * len(inputs.val), MOST_VAL_IMAGES)
    if budget.limits_cost or len(inputs.val) < len(inputs.data.val) or images == len(inputs.val):
        return
    narrower = replace(budget, margin=budget.margin * (len(inputs.val) / images) ** 0.5)
    missed = [each for each in history.trials[1:] if budget.rank_trial(history, each)[0]]
    if faster := narrower.best(history, missed):
        shipped = history.trials[number]
        ms = budget.best_result(history, shipped).ms if shipped.measured else history.teacher.ms
        if (gain := ms / narrower.best_result(history, faster).ms) >= WORTH_SAYING:
            progress.note(
                f"The {len(inputs.val):,} val images limit this result. Trial {faster.number} is "
                f"about {gain:.1f}x as fast, and with the same score on {images:,} images it would "
                f"have passed. `edge-compress pick RUN --trial {faster.number} --out FOLDER` "
                "exports it."
            )


def _describe(budget: Budget, history: History, trial: Trial, chosen: int) -> Candidate:
    """Return a trial's row in the report, with measured figures where there are any."""
    assert trial.proposal
    result = budget.best_result(history, trial)
    return Candidate(
        trial=trial.number,
        origin=history.backbone(trial),
        resolution=trial.size,
        macs=trial.macs,
        steps=sum(each.steps for each in history.lineage(trial)),
        val_top1=result.score.top1,
        val_drop=result.score.drop,
        latency_ms=result.ms,
        measured=bool(trial.measured),
        chosen=trial.number == chosen,
    )
