"""Carrying out the search's trials: pruning, training, scoring and measuring a student."""

import math
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from typing import Any

from compress.config.recipe import Recipe
from compress.config.stages import Round, Shrink
from compress.data.source import names_of
from compress.distill.blend import blended
from compress.export.stage import Exported, export_checked
from compress.networks.network import Network, runs
from compress.networks.plan import Plan
from compress.networks.teachers import check_student_gap
from compress.quantize.options import QuantizeOptions
from compress.quantize.result import QuantizedModel
from compress.quantize.stage import Quantizer
from compress.runtime import progress, step_cache
from compress.runtime.clock import Clock
from compress.search.backbones import Backbone, StartingPoint, linear_probe, nearest_resolution
from compress.search.budget import Budget, TrialResult, tradeoff
from compress.search.latency import LatencyModel
from compress.search.rounds import RoundTrainer
from compress.search.student import BYTES_PER_PARAMETER, Student
from compress.search.validation import Validation
from compress.shrink.stage import Allowance, shrink
from compress.targets.target import Target

SHRINK_IMAGES = 256
# The share of the accuracy lost to shrinking that training does not recover.
LASTING_AFTER_PRUNING, LASTING_AFTER_RESIZING = 0.15, 0.6
DEPTH_POWER = 0.4  # To keep a share s of the latency, keep s to this power of the blocks.
FULL_RATE_DROP = 6  # the drop, in points, from which a student trains at the full rate
MIN_RATE_SHARE, RATE_DECAY = 0.2, 0.8  # floors, as shares of the full and the last rate
FREEZE, FREEZE_HEAVILY_PRUNED = 0.45, 0.1
HEAVY_DROP = 25  # the drop, in points, from which even the first layers must train
# Long training adds this share to the gain of a trial of so many steps; more after fewer.
GAIN_SHARE, SHORT_TRIAL_STEPS = 0.3, 80
UNDO_SHARE = 0.05  # Training that adds this share to the errors is undone.
HALF_WAY, NEARLY_RIGHT = 0.5, 0.6  # If training leaves this share of the errors, a blend may win.


@dataclass
class Evaluator:
    """Runs the trials that the search asks for, and records each one in `students`."""

    recipe: Recipe
    trainer: RoundTrainer
    budget: Budget
    teacher: Network
    val: Validation
    target: Target
    latency: LatencyModel
    students: list[Student] = field(default_factory=list)

    def whole_ms(self, backbone: Backbone, resolution: int) -> float:
        """Return the modelled latency of the unpruned backbone at this resolution."""
        return self.latency(backbone.network.at(resolution).structure.layers)

    def linear_probe(self, backbone: Backbone, resolution: int) -> StartingPoint:
        """Return the backbone's best starting point at this resolution. The result is cached."""
        network, val = backbone.network.at(resolution), self.val.sample
        views, fast_enough = self.trainer.views, self.budget.fast_enough

        def work(_: step_cache.Step) -> tuple[Any, ...]:
            with progress.task(f"Probing {backbone} at {resolution} px"):
                given = val.batches(network), val.metric.score, self.latency, fast_enough
                return astuple(linear_probe(network, views, *given))

        def inputs() -> list[object]:
            costs = self.latency.rates.tolist(), fast_enough
            images = names_of(val.images.files), val.images.names, views.probed.names
            return [network.identity, views.identity, images, val.balanced, costs]

        if resolution not in backbone.starts:
            backbone.starts[resolution] = StartingPoint(*step_cache.cached("probe", inputs, work))
        return backbone.starts[resolution]

    def first_trial(
        self, backbone: Backbone, start: StartingPoint, max_ms: float, seconds: float
    ) -> Student:
        """Prune a starting point to `max_ms` of modelled latency, and train it for `seconds`.

        Raise WeakTeacher if it clearly beats the teacher. Clearly means by three standard errors,
        for two models that differ on a quarter of the images.
        """
        options = Shrink(fold_norms=True, resolution=start.resolution, end=start.end)
        whole, keep = Student.unpruned(backbone, start.ms), min(1, max_ms / start.ms)
        student = self.train(self._shrunk(whole, options, keep), Clock(seconds))
        if not self.recipe.trust_teacher:
            noise_points = 150 / math.sqrt(len(self.val.images))
            check_student_gap(
                self.teacher, self.val.teacher_top1, student.score.top1, noise_points=noise_points
            )
        return student

    def unpruned(self, trial: Student) -> Student:
        """Return the trial's starting point with all its blocks and channels, to prune anew."""
        start = trial.rounds[0].shrink.model_dump(include={"fold_norms", "resolution", "end"})
        return self._shrunk(Student.unpruned(trial.backbone), Shrink(**start), 1)

    def add_unpruned(self, backbone: Backbone) -> None:
        """Record a backbone that already knows the classes as a trial, with no training."""
        self.students.append(self._shrunk(Student.unpruned(backbone), Shrink(fold_norms=True), 1))

    def next_trial(self, student: Student, keep: float, clock: Clock) -> Student:
        """Shrink the student to the fraction `keep` of its latency, and train the result.

        Both pruning and a lower resolution are tried, and the one with the better predicted result
        trains. A resolution is left out if it was tried before, or would overshoot `keep`.
        """
        if keep == 1:
            return self.train(self._shrunk(student, Shrink(), 1), clock)
        pruned = self._shrunk(student, Shrink(drop=_emptied_gates(student.network)), keep)
        lasting, own = {pruned: LASTING_AFTER_PRUNING}, student.resolution
        resolution = nearest_resolution(student.network, own * keep**0.5)
        tried = {each.resolution for each in self.students if each.backbone is student.backbone}
        if resolution and resolution not in tried and 0.8 * keep < (resolution / own) ** 2 < 1:
            resized = self._shrunk(student, Shrink(resolution=resolution), 1)
            lasting[resized] = LASTING_AFTER_RESIZING

        def predicted(each: Student) -> float:
            damage = each.score.drop - student.score.drop
            return tradeoff(lasting[each] * damage, each.modelled_ms)

        return self.train(min(lasting, key=predicted), clock)

    def measure(self, student: Student) -> None:
        """Export the student, time it in each precision, and correct its backbone's estimates."""
        if student.quantized_models:
            return
        images = self.val.images.files
        student.file = export_checked(student.network, self.recipe.input, images, str(student))
        student.quantized_models = self.quantizer(student.file).models(keep_all=True)
        results = self.measured_results(student)
        best = min(results, key=lambda each: tradeoff(each.score.drop, each.ms))
        student.backbone.speed = best.ms / student.modelled_ms
        student.backbone.penalty = max(0, best.score.drop - student.score.drop)

    def quantizer(self, file: Exported) -> Quantizer:
        options = QuantizeOptions.of(self.recipe)
        return Quantizer(file, self.trainer.views, self.val.images, self.target, options)

    def measured_results(self, student: Student) -> list[TrialResult]:
        """Return the student's result in each precision, or nothing if it is not yet measured."""
        return [self.result_of(each) for each in student.quantized_models]

    def result_of(self, quantized: QuantizedModel) -> TrialResult:
        """Return a quantized model's score, with its measured latency and size.

        An accurate model is charged the expected cost of its noise. A larger error is more than
        noise, so that model is scored on its own logits.
        """
        if quantized.result.accurate:
            score = self.val.metric.score_quantized(quantized.logits, quantized.exact)
        else:
            score = self.val.metric.score(quantized.logits)
        return TrialResult(score, quantized.result.latency_ms, quantized.result.size_mb)

    def _shrunk(self, parent: Student, options: Shrink, keep: float) -> Student:
        """Apply `options`, prune to the fraction `keep` of the latency, and score the result.

        The result also fits any size limit. It is not trained.
        """
        allowances = [Allowance(self.latency.layer, keep * parent.modelled_ms)] if keep < 1 else []
        if self.budget.size:
            most = 1e6 * self.budget.size / BYTES_PER_PARAMETER
            allowances.append(Allowance(lambda layer: layer.parameters, most))
        options = options.updated(depth=keep**DEPTH_POWER, images=SHRINK_IMAGES)
        with progress.without_notes():  # They would speak of options that the user never set.
            network, options = shrink(parent.network, self.trainer.views, options, allowances)
        rounds = [*parent.rounds, Round(shrink=options, steps=0)]
        modelled_ms, score = self.latency(network.structure.layers), self.val.score(network)
        return Student(parent.backbone, network, rounds, parent.losses, score, modelled_ms)

    def train(self, untrained: Student, clock: Clock) -> Student:
        """Train a student until the clock runs out, record it as a trial, and return it.

        The learning rate grows with the accuracy that was lost, since a high rate harms a nearly
        right network. Early layers are frozen: they are the slowest to train, and after the refit
        they need it least. Training that makes the student clearly worse is undone.
        """
        *earlier, latest = untrained.rounds
        full_rate = self.trainer.options.learning_rate
        needed = full_rate * min(1, max(MIN_RATE_SHARE, untrained.score.drop / FULL_RATE_DROP))
        decayed = [RATE_DECAY * turn.learning_rate for turn in earlier[-1:] if turn.steps]
        rate = round(max([needed, *decayed]), 6)
        freeze = FREEZE_HEAVILY_PRUNED if untrained.score.drop > HEAVY_DROP else FREEZE
        plan = latest.updated(learning_rate=rate, freeze=freeze * untrained.network.trained)
        choose_blend = partial(self.best_blend, untrained)
        trained, done = self.trainer.train(untrained.network, plan, clock, choose_blend)
        score = self.val.score(trained.network)
        gained = max(0, untrained.score.drop - score.drop)
        expected_gain = GAIN_SHARE * gained * math.sqrt(SHORT_TRIAL_STEPS / len(trained.losses))
        student = replace(
            untrained,
            network=trained.network,
            rounds=[*earlier, done],
            losses=untrained.losses + trained.losses,
            score=score._replace(expected_gain=expected_gain),
        )
        if student.score.drop > untrained.score.drop + UNDO_SHARE * untrained.score.error:
            student = untrained
        self.students.append(student)
        progress.say(
            f"Trial {len(self.students)}: {student}, about {student.result.ms:.3g} ms, "
            f"top-1 {student.score.top1:.1f}% on val (teacher {self.val.teacher_top1:.1f}%)"
        )
        return student

    def best_blend(self, untrained: Student, trained: Network) -> float:
        """Return the share of training's change to keep: all, or half if that scores better."""
        error = self.val.score(trained).error
        if error <= NEARLY_RIGHT * untrained.score.error:
            return 1
        between = blended(untrained.network, trained, HALF_WAY)
        return HALF_WAY if self.val.score(between).error < error else 1


def _emptied_gates(network: Network) -> list[str]:
    """Return the gates that pruning has nearly emptied, whose operators still cost time."""
    structure = network.structure
    return [
        gate
        for gate in structure.gates
        if any(layer.outputs <= Shrink().align for layer in structure.within(gate))
        and runs(network.with_plan(Plan(drop=[gate])))
    ]
