"""One round of a search: prune, train, blend. A recipe's `rounds` replay through the same code."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from compress.config.stages import Distill, Round
from compress.data.views import Views
from compress.distill.blend import blended
from compress.distill.loop import Trained
from compress.distill.stage import distill
from compress.distill.teacher_outputs import TeacherOutputs
from compress.networks.network import Network
from compress.runtime.clock import Clock
from compress.shrink.stage import shrink


@dataclass(frozen=True)
class RoundTrainer:
    """Trains the rounds of a search or of a replay, all with one teacher and one set of views."""

    teacher: TeacherOutputs | None
    views: Views
    options: Distill
    device: torch.device

    def train(
        self,
        pruned: Network,
        plan: Round,
        clock: Clock,
        choose_blend: Callable[[Network], float] | None = None,
    ) -> tuple[Trained, Round]:
        """Train and blend a pruned network, and return it with the round that repeats this.

        A plan with no steps trains until the clock runs out. `choose_blend` is shown the trained
        network, and its answer replaces the plan's blend.
        """
        rates = plan.model_dump(include={"learning_rate", "freeze"})
        options = self.options.model_copy(update=rates | {"steps": plan.steps or None})
        trained, _ = distill(self.teacher, pruned, self.views, options, clock, self.device)
        share = choose_blend(trained.network) if choose_blend else plan.blend
        done = plan.model_copy(update={"steps": len(trained.losses), "blend": share})
        return Trained(blended(pruned, trained.network, share), trained.losses), done

    def replay(self, network: Network, rounds: list[Round]) -> Trained:
        """Prune, train and blend the network as each recorded round says."""
        losses: list[dict[str, float]] = []
        for plan in rounds:
            network, _ = shrink(network, self.views, plan.shrink)
            if plan.steps:
                trained, _ = self.train(network, plan, Clock())
                network, losses = trained.network, losses + trained.losses
        return Trained(network, losses)
