"""What the search can do to a student: cut it, train it, judge it, measure it."""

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
from compress.networks.teachers import check_lead
from compress.quantize.options import QuantizeOptions
from compress.quantize.result import QuantizedModel
from compress.quantize.stage import Quantizer
from compress.runtime import progress, step_cache
from compress.runtime.clock import Clock
from compress.search.budget import Budget, Standing, merit
from compress.search.latency import LatencyModel
from compress.search.origins import Origin, Start, nearest_side, scout
from compress.search.rounds import RoundTrainer
from compress.search.student import BYTES_A_PARAMETER, Student
from compress.search.validation import Validation
from compress.shrink.stage import Allowance, shrink
from compress.targets.target import Target

SHRINK_IMAGES = 256
# The share of a cut's damage that training does not mend.
LASTING_AFTER_PRUNING, LASTING_AFTER_RESIZING = 0.15, 0.6
DEPTH_POWER = 0.4  # To keep a share s of the latency, keep s to this power of the blocks.
GRAVE_DROP = 6  # points from which a student trains at the full rate
GENTLEST, EASING = 0.2, 0.8  # the least share of the full rate, and of the last round's
FREEZE, FREEZE_GUTTED = 0.45, 0.1
GUTTED = 25  # points from which even the first layers must learn again
# Long training adds up to this share to what a heat of so many steps gained; more after fewer.
HOPE, HEAT_STEPS = 0.3, 80
SPOILT = 0.05  # Training that adds this share to the errors is undone.
HALF_WAY, NEARLY_RIGHT = 0.5, 0.6  # If training leaves this share of the errors, a blend may win.


@dataclass
class Workshop:
    recipe: Recipe
    trainer: RoundTrainer
    budget: Budget
    teacher: Network
    val: Validation
    target: Target
    latency: LatencyModel
    students: list[Student] = field(default_factory=list)

    def whole_ms(self, origin: Origin, side: int) -> float:
        return self.latency(origin.network.at(side).structure.layers)

    def scout(self, origin: Origin, side: int) -> Start:
        network, val = origin.network.at(side), self.val.sample
        given = self.latency, self.budget.fast_enough

        def work(_: step_cache.Step) -> tuple[Any, ...]:
            with progress.task(f"Probing {origin} at {side} px"):
                batches = val.batches(network)
                return astuple(
                    scout(network, self.trainer.views, batches, val.referee.judge, *given)
                )

        def inputs() -> list[object]:
            costs = self.latency.rates.tolist(), self.budget.fast_enough
            images = names_of(val.images.files), val.images.names, self.trainer.views.probed.names
            return [network.identity, self.trainer.views.identity, images, val.balanced, costs]

        if side not in origin.starts:
            origin.starts[side] = Start(*step_cache.cached("probe", inputs, work))
        return origin.starts[side]

    def begin(self, origin: Origin, start: Start, most_ms: float, seconds: float) -> Student:
        """A first student of an origin, cut to `most_ms` of modelled latency if it is slower."""
        cut = Shrink(fold_norms=True, resolution=start.side, end=start.end)
        student = self._cut(Student.uncut(origin, start.ms), cut, min(1, most_ms / start.ms))
        student = self.train(student, Clock(seconds))
        if not self.recipe.trust_teacher:
            theirs, own = self.val.referee.judge(self.val.answers).top1, student.verdict.top1
            # Three standard errors, for two models that differ on a quarter of the images.
            check_lead(self.teacher, theirs, own, doubt=150 / math.sqrt(len(self.val.images)))
        return student

    def unpruned(self, racer: Student) -> Student:
        """The racer's start with all its blocks and channels, to cut other students from."""
        start = racer.rounds[0].shrink.model_dump(include={"fold_norms", "resolution", "end"})
        return self._cut(Student.uncut(racer.origin), Shrink(**start), 1)

    def enter_uncut(self, origin: Origin) -> None:
        """A network that already knows the classes, as it is."""
        self.students.append(self._cut(Student.uncut(origin), Shrink(fold_norms=True), 1))

    def carry_on(self, student: Student, keep: float, clock: Clock) -> Student:
        """Its successor, cut to the share `keep` of its latency and trained on."""
        if keep == 1:
            return self.train(self._cut(student, Shrink(), 1), clock)
        pruned = self._cut(student, Shrink(drop=_hollow_gates(student.network)), keep)
        cuts = {pruned: LASTING_AFTER_PRUNING}
        # A smaller input is the other way to the same speed, unless it would overshoot.
        side = nearest_side(student.network, student.side * keep**0.5)
        untried = all(
            other.side != side or other.origin is not student.origin for other in self.students
        )
        if side and untried and 0.8 * keep < (side / student.side) ** 2 < 1:
            cuts[self._cut(student, Shrink(resolution=side), 1)] = LASTING_AFTER_RESIZING

        def foreseen(cut: Student) -> float:
            return merit(cuts[cut] * (cut.verdict.drop - student.verdict.drop), cut.modelled_ms)

        return self.train(min(cuts, key=foreseen), clock)

    def measure(self, student: Student) -> None:
        """Export and time it in each precision, and correct the estimates for its origin."""
        if student.variants:
            return
        student.file = export_checked(
            student.network, self.recipe.input, self.val.images.files, str(student)
        )
        student.variants = self.quantizer(student.file).models(keep_all=True)
        plain = student.verdict.drop
        best = min(
            map(self.standing, student.variants),
            key=lambda each: merit(each.verdict.drop, each.ms),
        )
        student.origin.speed = best.ms / student.modelled_ms
        student.origin.penalty = max(0, best.verdict.drop - plain)

    def quantizer(self, file: Exported) -> Quantizer:
        return Quantizer(
            file, self.trainer.views, self.val.images, self.target, QuantizeOptions.of(self.recipe)
        )

    def standing(self, variant: QuantizedModel) -> Standing:
        referee, form = self.val.referee, variant.result
        verdict = (
            referee.judge_rounded(variant.logits, variant.exact)
            if form.accurate  # A larger error is more than noise, and must be measured.
            else referee.judge(variant.logits)
        )
        return Standing(verdict, form.latency_ms, form.size_mb)

    def _cut(self, parent: Student, cut: Shrink, keep: float) -> Student:
        allowances = [Allowance(self.latency.layer, keep * parent.modelled_ms)] if keep < 1 else []
        if self.budget.size:
            most = 1e6 * self.budget.size / BYTES_A_PARAMETER
            allowances.append(Allowance(lambda layer: layer.parameters, most))
        cut = cut.model_copy(update={"depth": keep**DEPTH_POWER, "images": SHRINK_IMAGES})
        with progress.without_notes():  # They would speak of options that the user never set.
            network, cut = shrink(parent.network, self.trainer.views, cut, allowances)
        rounds = [*parent.rounds, Round(shrink=cut, steps=0)]
        modelled_ms = self.latency(network.structure.layers)
        return Student(
            parent.origin, network, rounds, parent.losses, self.val.judge(network), modelled_ms
        )

    def train(self, untrained: Student, clock: Clock) -> Student:
        """Train as hard as the damage calls for: a nearly right network is easily spoilt."""
        *earlier, latest = untrained.rounds
        full_rate = self.trainer.options.learning_rate
        needed = full_rate * min(1, max(GENTLEST, untrained.verdict.drop / GRAVE_DROP))
        rate = max([needed, *(EASING * turn.learning_rate for turn in earlier[-1:] if turn.steps)])
        # Early layers are the slowest to train, and the refit leaves them the least in need of it.
        freeze = FREEZE_GUTTED if untrained.verdict.drop > GUTTED else FREEZE
        plan = latest.updated(
            learning_rate=round(rate, 6), freeze=freeze * untrained.network.trained
        )
        trained, done = self.trainer.train(
            untrained.network, plan, clock, partial(self.best_blend, untrained)
        )
        verdict = self.val.judge(trained.network)
        gained = max(0, untrained.verdict.drop - verdict.drop)
        hope = HOPE * gained * math.sqrt(HEAT_STEPS / len(trained.losses))
        student = replace(
            untrained,
            network=trained.network,
            rounds=[*earlier, done],
            losses=untrained.losses + trained.losses,
            verdict=verdict._replace(hope=hope),
        )
        if student.verdict.drop > untrained.verdict.drop + SPOILT * untrained.verdict.error:
            student = untrained
        self.students.append(student)
        verdict, ms, _ = student.standing
        progress.say(
            f"{student}: about {ms:.3g} ms, top-1 {verdict.top1:.1f} on val, "
            f"a soft drop of {verdict.drop:z.1f}, at most {verdict.bound:z.1f}"
        )
        return student

    def best_blend(self, untrained: Student, trained: Network) -> float:
        """Return the share of training's change to keep: all, or half if that scores better."""
        error = self.val.judge(trained).error
        if error <= NEARLY_RIGHT * untrained.verdict.error:
            return 1
        between = blended(untrained.network, trained, HALF_WAY)
        return HALF_WAY if self.val.judge(between).error < error else 1


def _hollow_gates(network: Network) -> list[str]:
    """Gates that pruning has all but emptied, which still cost their operators' time."""
    structure = network.structure
    return [
        gate
        for gate in structure.gates
        if any(layer.outputs <= Shrink().align for layer in structure.within(gate))
        and runs(network.with_plan(Plan(drop=[gate])))
    ]
