"""The search loop."""

from collections.abc import Callable

from compress.runtime.clock import Clock
from compress.search.history import History, Measurement, Proposal, Trial
from compress.search.policy import Policy

Evaluate = Callable[[History, Proposal | Measurement], Trial]


def search(policy: Policy, evaluate: Evaluate, history: History, clock: Clock) -> History:
    """Run what the policy proposes until it has nothing more, and return the longer history."""
    while proposal := policy.propose(history, clock.left):
        history = history.after(evaluate(history, proposal))
    return history
