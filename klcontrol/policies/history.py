"""Policies that remember: recurrent networks, transformers, or any function of the path so far."""

from collections.abc import Callable
from typing import Any

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.policies.adapters import Unbound, UnboundFunction, declared
from klcontrol.policies.protocol import MEMORY_NEEDED, decided
from klcontrol.policies.rollout import Decision
from klcontrol.policies.turns import Choose, Turn
from klcontrol.policies.users.callables import FunctionPolicy, Pick


def history_policy(
    f: Callable[[int, Ints], Any], *, log: bool = False, logits: bool = False
) -> Unbound:
    """Make a policy of a function that sees the whole path so far.

    Parameters
    ----------
    f
        ``f(t, paths)`` gets the positions at times 0 … t as (batch, t+1, M, 2), or on a general
        problem as (batch, t+1, M), and returns what any policy returns. It keeps nothing between
        calls, so a recurrent network runs over ``paths`` from a fresh state.
    log, logits
        As in ``as_policy``. They may also be given when the policy is scored.
    """
    return UnboundFunction("history_policy", HistoryPolicy, f, declared(log, logits))


def extended(paths: Ints | None, states: Ints) -> Ints:
    """Add a time to ``paths`` (batch, time, agent), which are None before the start."""
    return states[:, None] if paths is None else np.concatenate([paths, states[:, None]], axis=1)


class HistoryPolicy(FunctionPolicy):
    """Wraps ``function(t, paths)``. Its memory is the paths, and a question is one, flattened."""

    quick_turns = True

    def _call(self, t: int, questions: Ints) -> Any:
        paths = questions.reshape(len(questions), t + 1, -1)
        return self._function(t, self.problem.to_positions(paths))

    def _trial_step(self, t: int, states: Ints, memory: Any, pick: Pick) -> Decision[None]:
        paths = extended(memory, states)
        step = super()._trial_step(t, paths.reshape(len(paths), -1), None, pick)
        return step._replace(memory=paths)

    def _after(self, t: int, paths: Ints) -> Floats:
        return self._in_batches(t, paths.reshape(len(paths), -1), t + 1)

    def log_moves(self, t: int, states: Ints) -> Floats:
        raise ValueError(MEMORY_NEEDED)

    def advance(self, t: int, states: Ints, choose: Choose, memory: Any) -> Decision[Floats]:
        paths = extended(memory, states)
        moves, log_probs = decided(self, len(paths), lambda k: self._after(t, paths[k]), choose)
        return Decision(moves, log_probs, paths)

    def memory_after(self, paths: Ints) -> Ints:
        return paths[:, :-1]

    def turn(
        self, t: int, paths: Ints, carried: Floats | None = None, guess: Ints | None = None
    ) -> Turn:
        return self._turn_in(self._after(t, paths))
