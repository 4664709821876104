"""A run whose recipe gives a budget, and leaves the student to the search."""

from dataclasses import replace

from compress.commands.inputs import RunInputs
from compress.commands.result import RunResult, note_teaching
from compress.commands.shipping import note_outcome, ship
from compress.config.loader import absolute, replayable
from compress.config.recipe import Recipe
from compress.data.splits import UNLABELLED
from compress.distill.losses import without_features
from compress.distill.stage import as_cached, prepare_teacher
from compress.export.classifier import Classifier
from compress.networks.students import load_assistant
from compress.runtime import progress
from compress.runtime.clock import Clock
from compress.search.assistant import find_assistant
from compress.search.backbones import Backbone, load_backbones
from compress.search.budget import Budget
from compress.search.evaluator import Evaluator, estimated_mb
from compress.search.history import History, Result, Trial
from compress.search.latency import LatencyModel, reference_graph
from compress.search.policy import Policy
from compress.search.rounds import RoundTrainer
from compress.search.saved import SearchRecord, Teaching, search_files
from compress.search.stage import search
from compress.search.starts import starting_points
from compress.search.validation import Validation
from compress.targets.target import timed

# Shares of the search's time: the most for probes, and for QAT when integers are forced.
PROBING_SHARE, QAT_SHARE = 0.12, 0.1
# The most for the teacher's outputs. Only a label can stand in for one that is missing.
TEACHER_SHARE, UNLABELLED_SHARE = 0.12, 0.2
INT8_GAIN = 2  # the teacher's speedup, until it is measured


def search_for_student(inputs: RunInputs) -> RunResult:
    """Search for the best student and quantize it. The teacher competes as trial 0."""
    recipe, teacher, exported = inputs.recipe, inputs.teacher, inputs.teacher_export
    assert recipe.distill
    progress.step("Searching for a student", inputs.clock)
    models = [LatencyModel.fit(inputs.target, integer) for integer in _may_be_integer(recipe)]
    backbones = {str(each): each for each in load_backbones(recipe, teacher, models)}
    reference, latency = timed(inputs.target, [reference_graph(), exported.file.model])
    evaluator = make_evaluator(inputs, backbones, reference.p50)
    val, clock = evaluator.val, search_clock(inputs)

    in_float = Result(val.teacher, latency.p50, len(exported.file.model) / 1e6, "float32")
    gain = INT8_GAIN if any(model.integer for model in models) else 1
    quantized = Result(val.teacher, latency.p50 / gain, estimated_mb(teacher))
    costs = evaluator.costs(teacher, exported.seconds_per_image)
    first = Trial(0, None, quantized, costs._replace(test=costs.test / 2))  # It adds only one file.
    starts = starting_points(evaluator, in_float, clock.part(PROBING_SHARE))

    teaching = Teaching(assistant=recipe.assistant, distill=recipe.distill)
    if not (recipe.assistant or recipe.student) and (
        found := find_assistant(
            backbones.values(), teacher.structure.macs, val, recipe.allowed_drop
        )
    ):
        teaching.assistant = found.name
    return finish_search(inputs, evaluator, teaching, History(in_float, starts, (first,)), clock)


def make_evaluator(
    inputs: RunInputs, backbones: dict[str, Backbone], reference_ms: float
) -> Evaluator:
    """Score the teacher on `val`, and return an evaluator that has run no trial."""
    recipe, file = inputs.recipe, inputs.teacher_export.file
    assert recipe.search
    answers = Classifier(file.model).logits(inputs.val.files, "Scoring the teacher")
    val = Validation(inputs.val, inputs.teacher.task, answers, recipe.is_balanced)
    budget = Budget(recipe.allowed_drop, recipe.latency, recipe.size, recipe.search.margin)
    data = inputs.views, val, len(inputs.data.test)
    return Evaluator(recipe, budget, file, backbones, *data, inputs.target, reference_ms)


def search_clock(inputs: RunInputs) -> Clock:
    """Return a clock that ends in time for the report. The policy allows for testing its model."""
    share = 1 - QAT_SHARE * inputs.recipe.forces_integers
    return inputs.clock.part(share, inputs.reserve.to_report(None, val=0, files=0))


def finish_search(
    inputs: RunInputs,
    evaluator: Evaluator,
    teaching: Teaching,
    history: History,
    clock: Clock,
    spent: float = 0,
) -> RunResult:
    """Run trials until the clock ends, and return the best with the files that save them all.

    `spent` is the time that an earlier command took to make `history`.
    """
    budget = evaluator.budget
    share = UNLABELLED_SHARE if UNLABELLED in inputs.views.split.names else TEACHER_SHARE
    teaching = _cache_teacher(inputs, evaluator, teaching, clock.part(share))

    def best() -> Trial | None:
        return budget.best(history, [trial for trial in history.trials if trial.measured])

    # An earlier command's best trial has no files yet, so it may have to be measured again.
    clock = clock.part(reserve=history.costs(leader).measure if (leader := best()) else 0)
    policy = Policy(budget, clock.seconds, len(history.trials))
    history = search(policy, evaluator.run, history, clock)
    while (chosen := best()) and chosen.number not in evaluator.files:
        history = history.after(evaluator.measure(chosen))
    number = (chosen and chosen.number) or 0
    if (
        number
        and evaluator.trainer
        and any(t.steps for t in history.lineage(history.trials[number]))
    ):
        note_teaching(teaching.assistant, evaluator.trainer.teacher)
    note_outcome(inputs, budget, history, number)
    result = ship(inputs, evaluator, teaching, history, number)

    record = SearchRecord(
        recipe=replayable(inputs.given),
        time=inputs.given.time,
        data=inputs.data.identity,
        sizes=(len(inputs.val), len(inputs.data.test)),
        seconds=spent + inputs.clock.elapsed + inputs.reserve.to_report(None, val=0),
        teaching=teaching,
        backbones={
            key: each.name and absolute(each.name) for key, each in evaluator.backbones.items()
        },
        latency=list(dict.fromkeys(each.latency for each in evaluator.backbones.values())),
        reference_ms=evaluator.reference_ms,
        history=history,
    )
    networks = {name: backbone.network for name, backbone in evaluator.backbones.items()}
    return replace(result, trials=search_files(record, evaluator.students, networks))


def _may_be_integer(recipe: Recipe) -> list[bool]:
    """Return which kernels the result may run in: float ones, integer ones or either."""
    return [False, True] if recipe.precision == "auto" else [recipe.forces_integers]


def _cache_teacher(
    inputs: RunInputs, evaluator: Evaluator, teaching: Teaching, clock: Clock
) -> Teaching:
    """Give the evaluator its training targets, and return the options that make them again."""
    recipe, options = inputs.recipe.updated(assistant=teaching.assistant), teaching.distill
    network = load_assistant(recipe, inputs.teacher) or inputs.teacher
    if not network.first_member.structure.stages:  # It has no feature maps to distill from.
        options = options.updated(loss=without_features(options.loss))
    views, device = inputs.views, inputs.device
    targets = prepare_teacher(network, views, options, clock, recipe.scratch, device)
    evaluator.trainer = RoundTrainer(targets, views, options, device)
    assistant = teaching.assistant and absolute(teaching.assistant)
    return Teaching(assistant=assistant, distill=as_cached(options, targets))
