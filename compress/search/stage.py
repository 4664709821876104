"""The search loop."""

from collections.abc import Callable
from dataclasses import replace

from compress.runtime.clock import Clock
from compress.search.history import History, Measurement, Proposal, Trial
from compress.search.policy import Policy

Evaluate = Callable[[History, Proposal | Measurement], Trial | None]  # None if it failed


def search(policy: Policy, evaluate: Evaluate, history: History, clock: Clock) -> History:
    """Run what the policy proposes until it has nothing more, and return the longer history."""
    while proposal := policy.propose(history, clock.seconds - clock.elapsed):
        trial = evaluate(history, proposal)
        history = (
            history.after(trial) if trial else replace(history, failed=(*history.failed, proposal))
        )
    return history
