"""Doing what the policy proposes: pruning, training, scoring and measuring a student."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from compress.config.recipe import Recipe
from compress.config.stages import Round, Shrink
from compress.data.views import Views
from compress.errors import TargetError
from compress.export.stage import Exported, export_checked
from compress.networks.network import Network, runs
from compress.networks.plan import Plan
from compress.networks.teachers import WeakTeacher, check_student_gap
from compress.quantize.options import QuantizeOptions
from compress.quantize.result import QuantizedModel
from compress.quantize.stage import Quantizer
from compress.runtime import distributed, progress
from compress.runtime.allocator import release_freed_memory
from compress.runtime.clock import Clock
from compress.search.backbones import Backbone
from compress.search.budget import Budget
from compress.search.costs import (
    SHRINK_IMAGES,
    calibration_images,
    checked_images,
    predicted_costs,
    seconds_per_image,
)
from compress.search.history import Costs, History, Measurement, Proposal, Result, Score, Trial
from compress.search.latency import reference_graph
from compress.search.rounds import RoundTrainer
from compress.search.training import train_round
from compress.search.validation import Validation
from compress.shrink.stage import Allowance, shrink
from compress.targets.target import Target, timed

BYTES_PER_PARAMETER = 1.2  # int8, with scales, biases and the graph
DEPTH_POWER = 0.4  # To keep a share s of the latency, keep s to this power of the blocks.
# Kernels take 16 channels at once, which is too coarse a step for a narrow network.
ALIGN, NARROW = 16, 128


@dataclass(frozen=True)
class Student:
    """A trial's network, the rounds that make it from its backbone, and its logits on `val`."""

    network: Network
    rounds: list[Round]
    losses: list[dict[str, float]]
    logits: np.ndarray


@dataclass
class Evaluator:
    """Runs the policy's proposals, and keeps each trial's network and files by its number."""

    recipe: Recipe
    budget: Budget
    teacher_file: Exported
    backbones: dict[str, Backbone]
    views: Views
    val: Validation
    test_images: int
    target: Target
    reference_ms: float  # the latency of `reference_graph` as the search began
    trainer: RoundTrainer | None = None  # None until the teacher's outputs are cached
    students: dict[int, Student] = field(default_factory=dict)
    files: dict[int, tuple[Exported, list[QuantizedModel]]] = field(default_factory=dict)

    @property
    def teacher(self) -> Network:
        return self.teacher_file.network

    def run(self, history: History, proposal: Proposal | Measurement) -> Trial | None:
        """Return the new or the measured trial, and say how it stands. None means it failed."""
        release_freed_memory()
        if isinstance(proposal, Measurement):
            source = history.trials[proposal.trial]
            backbone, work = history.backbone(source), partial(self.measure, source)
        else:
            backbone = history.starts[proposal.start].backbone
            work = partial(self._make, history, proposal)
        with self.tolerating_failure(backbone):
            trial = work()
            progress.say(self._described(history.after(trial), trial))
            return trial
        return None

    @contextmanager
    def tolerating_failure(self, backbone: str) -> Iterator[None]:
        """Turn an error in the work on a backbone into a note, so that the search can go on.

        The error stands if the user named the student, or if other processes are training too.
        """
        try:
            yield
        except (OSError, TargetError, WeakTeacher):
            raise
        except Exception as error:  # An unknown architecture can fail in any way.
            if self.recipe.student or distributed.world_size() > 1:
                raise
            progress.note(f"A student could not be made from {backbone}: {error}")

    def estimated(self, backbone: Backbone, network: Network, score: Score) -> Result:
        """Return the score with the network's modelled latency and size."""
        return Result(score, backbone.ms(network), estimated_mb(network))

    def costs(self, network: Network, image: float | None = None) -> Costs:
        """Return the network's predicted costs. `image` is its inference time, if that is known."""
        assert self.recipe.distill
        splits = len(self.val.images), self.test_images
        counts = *splits, self.recipe.distill.batch, self.recipe.calibration_images
        return predicted_costs(network, image or seconds_per_image(network), *counts)

    def measure(self, trial: Trial) -> Trial:
        """Export the trial's network, and return the trial with its result in each precision."""
        assert trial.number is not None
        watch, file = Clock(), self.teacher_file
        if trial.number:
            network, images = self.students[trial.number].network, self.val.images.files
            file = export_checked(network, self.recipe.input, images, f"trial {trial.number}")
        models = self.quantizer(file).models(keep_all=bool(self.budget.size))
        self.files[trial.number] = file, models
        drift = self._drift(min(models, key=lambda each: each.result.latency_ms))
        results = [self._result(trial, each, drift) for each in models]
        measured = tuple(sorted(results, key=self.budget.tradeoff))
        return replace(trial, measured=measured, spent=trial.spent._replace(measure=watch.elapsed))

    def quantizer(self, file: Exported) -> Quantizer:
        images = calibration_images(file.network, self.recipe.calibration_images)
        options = replace(QuantizeOptions.of(self.recipe), calibration_images=images)
        checked = checked_images(file.network, len(self.val.images), images)
        val = self.val.images.take(range(checked))
        return Quantizer(file, self.views, val, self.target, options)

    def _drift(self, quantized: QuantizedModel) -> float:
        """Return how much slower the machine was, as it timed this model, than at first.

        Trials are timed minutes apart, and must compare. A latency limit counts real time.
        """
        if self.budget.latency:
            return 1
        reference, model = timed(self.target, [reference_graph(), quantized.model])
        return quantized.result.latency_ms / (self.reference_ms * model.p50 / reference.p50)

    def _result(self, trial: Trial, quantized: QuantizedModel, drift: float) -> Result:
        """Return a quantized model's score, with its measured latency and size."""
        metric, found = self.val.metric, quantized.result
        exact = self.students[trial.number].logits if trial.number else self.val.answers
        score = metric.score_quantized(quantized.logits, exact, found.accurate)
        if not trial.number:  # The teacher's drop to itself has no sampling noise.
            score = replace(score, noise=0)
        return Result(score, found.latency_ms / drift, found.size_mb, found.precision)

    def _make(self, history: History, proposal: Proposal) -> Trial:
        """Prune the parent, train it for the rest of the proposal's time, and score it."""
        clock, start = Clock(proposal.seconds), history.starts[proposal.start]
        backbone, number = self.backbones[start.backbone], len(history.trials)
        if proposal.parent:
            parent = self.students[proposal.parent]
            options = Shrink(drop=_emptied_gates(parent.network) if proposal.keep < 1 else [])
        else:
            parent = Student(backbone.network, [], [], np.empty(0))
            options = Shrink(fold_norms=True, end=start.end)
        source = history.trials[proposal.parent] if proposal.parent else start.probe
        assert source.proposal
        resizing = start.ms[proposal.resolution] / start.ms[source.proposal.resolution]
        ms = source.estimate.ms * resizing
        network, options = self._shrunk(backbone, parent.network, options, proposal, ms)
        rounds, losses = [*parent.rounds, Round(shrink=options, steps=0)], parent.losses
        pruned, costs = clock.elapsed, self.costs(network)
        is_pruned = bool(options.widths or options.drop)

        steps, step = 0, 0.0
        if proposal.seconds:
            assert self.trainer
            watch = clock.part(reserve=2 * costs.score)
            trained, rounds[-1] = train_round(self.trainer, self.val, network, rounds, watch)
            network, losses, steps = trained.network, losses + trained.losses, len(trained.losses)
            step = min(watch.elapsed, max(watch.seconds, watch.elapsed / 2)) / steps
        watch = Clock()
        logits = self.val.logits(network)
        spent = Costs(pruned * is_pruned, step, 0 if steps else watch.elapsed)
        estimate = self.estimated(backbone, network, self.val.metric.score(logits))
        self._check_teacher(estimate.score)
        self.students[number] = Student(network, rounds, losses, logits)
        kept = min(1, estimate.ms / ms) if is_pruned else 1
        shape = network.preprocess.size, network.structure.macs
        return Trial(number, proposal, estimate, costs, spent, kept, steps, *shape)

    def _shrunk(
        self, backbone: Backbone, network: Network, options: Shrink, proposal: Proposal, ms: float
    ) -> tuple[Network, Shrink]:
        """Resize and prune the network as proposed. `ms` is its latency at the new resolution."""
        allowances = []
        if proposal.keep < 1:
            allowances.append(Allowance(backbone.latency.layer, proposal.keep * ms))
        if proposal.keep_size < 1:
            parameters = network.structure.parameters
            if end := options.end:
                removed = network.structure.within(*network.structure.exits[end])
                parameters -= sum(layer.parameters for layer in removed)
            allowances.append(Allowance(lambda x: x.parameters, proposal.keep_size * parameters))
        widest = max(layer.fan_in for layer in network.structure.layers)
        options = options.updated(
            resolution=proposal.resolution,
            depth=proposal.keep**DEPTH_POWER,
            align=ALIGN if widest > NARROW else options.align,
            images=SHRINK_IMAGES,
        )
        with progress.without_notes():  # They would speak of options that the user never set.
            return shrink(network, self.views, options, allowances)

    def _check_teacher(self, score: Score) -> None:
        """Raise WeakTeacher if a student clearly beats the teacher.

        Clearly means by three standard errors, for two models that differ on a quarter of `val`.
        """
        if not (self.recipe.trust_teacher or self.students):
            noise = 150 / math.sqrt(len(self.val.images))
            check_student_gap(self.teacher, self.val.teacher.top1, score.top1, noise_points=noise)

    def _described(self, history: History, trial: Trial) -> str:
        """Return a line that says what the trial is, and whether it is within the budget."""
        result = self.budget.best_result(history, trial)
        size = f" at {trial.proposal.resolution} px" if trial.proposal else ""
        speed = f"in {result.precision}, " if trial.measured else "about "
        misses, _ = self.budget.rank_trial(history, trial)
        return (
            f"Trial {trial.number}: {history.backbone(trial)}{size}, {speed}{result.ms:.3g} ms, "
            f"top-1 {result.score.top1:.1f}% on val (teacher {self.val.teacher.top1:.1f}%), "
            f"{'not shown to be ' * misses}within budget"
        )


def estimated_mb(network: Network) -> float:
    """Return the size in megabytes that the network is expected to have in int8."""
    return BYTES_PER_PARAMETER * network.structure.parameters / 1e6


def _emptied_gates(network: Network) -> list[str]:
    """Return the gates that pruning has nearly emptied, whose operators still cost time."""
    structure = network.structure
    return [
        gate
        for gate in structure.gates
        if any(layer.outputs <= ALIGN for layer in structure.within(gate))
        and not network.protects(gate)
        and runs(network.with_plan(Plan(drop=[gate])))
    ]
