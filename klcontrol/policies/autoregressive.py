"""Policies in which each agent sees the moves of those before it, and so can coordinate."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from inference.support.arrays import Floats, Ints, batches
from inference.support.errors import TooLargeError
from klcontrol.model.problem import Problem
from klcontrol.policies.adapters import Unbound, UnboundFunction, declared
from klcontrol.policies.greedy import GreedyPaths, follow_turns
from klcontrol.policies.protocol import MAX_JOINT_MOVES, Policy
from klcontrol.policies.rollout import Decision
from klcontrol.policies.turns import Choose, Turn, possible_moves, take_turns
from klcontrol.policies.users.callables import FunctionPolicy, Pick
from klcontrol.policies.users.checks import Asked
from klcontrol.policies.users.outputs import Logits, Scale

# Each agent is shown all the others, so a trajectory's price grows with the square of their number.
_SAMPLED_AGENTS, _FEWEST_SAMPLES = 100_000, 500


def autoregressive_policy(
    f: Callable[[int, Ints, Ints], Any], *, log: bool = False, logits: bool = False
) -> Unbound:
    """Make a policy of a function that chooses for one agent after another.

    Parameters
    ----------
    f
        ``f(t, positions, earlier)`` gets the moves of agents 0 … k-1 as (batch, k), with a blocked
        move shown as staying. It returns agent k's probabilities (batch, 5), a distribution
        object, or its moves (batch,). Uncontrolled agents take no turn, and their moves are unseen.
    log, logits
        As in ``as_policy``. They may also be given when the policy is scored.
    """
    return UnboundFunction("autoregressive_policy", AutoregressivePolicy, f, declared(log, logits))


class AutoregressivePolicy(FunctionPolicy):
    """Wraps ``function(t, positions, earlier)``. A question is a state, then the earlier moves."""

    quick_turns = True

    def __init__(
        self, function: Callable[..., Any], problem: Problem, scale: Scale, vet: bool = True
    ) -> None:
        super().__init__(function, problem, scale, vet)
        shared = max(_SAMPLED_AGENTS // problem.n_agents, _FEWEST_SAMPLES)
        self.affordable_samples = min(shared, Policy.affordable_samples)

    def _call(self, t: int, questions: Ints) -> Any:
        states, earlier = np.hsplit(questions, [self.problem.n_agents])
        problem, agent = self.problem, earlier.shape[1]
        if agent in problem.uncontrolled:
            return Logits(problem.passive.log_moves(states)[:, agent])
        seen = np.delete(earlier, [k for k in problem.uncontrolled if k < agent], axis=1)
        return self._function(t, problem.to_positions(states), seen.astype(np.int64))

    def _where(self, t: int, questions: Ints) -> Asked:
        states, earlier = np.hsplit(questions, [self.problem.n_agents])
        return Asked(self.problem, t, states, earlier.shape[1])

    def _answer_shapes(self) -> list[tuple[int, ...]]:
        return [(self.problem.n_moves,)]

    def _trial_step(self, t: int, states: Ints, memory: Any, pick: Pick) -> Decision[None]:
        questions = states
        for _ in range(self.problem.n_agents):
            questions = np.column_stack([questions, pick(t, questions)])
        return Decision(questions[:, self.problem.n_agents :], None)

    @property
    def step_width(self) -> int:
        return self.problem.n_agents * self.problem.n_moves

    def turn(
        self, t: int, paths: Ints, carried: Floats | None = None, guess: Ints | None = None
    ) -> Turn:
        def ask(questions: Ints) -> Floats:
            return self._in_batches(t, questions)[:, 0]

        return _AskedTurn(ask, paths[:, -1], ask(paths[:, -1]))

    def decide(self, t: int, states: Ints, choose: Choose) -> tuple[Ints, Floats]:
        moves = np.empty(states.shape, np.int64)
        log_probs = np.empty((*states.shape, self.problem.n_moves))
        for rows in batches(len(states), self.step_width):
            take_turns(self.turn(t, states[rows, None]), choose, rows, moves, log_probs)
        return moves, log_probs

    def log_moves(self, t: int, states: Ints) -> Floats:
        """The table of joint moves, which only an exact score of a few agents asks for."""
        n_moves, n_agents = self.problem.n_moves, self.problem.n_agents
        if n_moves ** min(n_agents, 64) > MAX_JOINT_MOVES:
            raise TooLargeError(
                f"this sums over {n_moves}^{n_agents} joint moves, which are too many; use the "
                "policy's act or conditionals"
            )
        table = np.full((len(states), self.table_width), -np.inf)
        for rows in batches(len(states), n_agents * self.table_width):
            found = possible_moves(self.turn(t, states[rows, None]), n_agents, math.inf)
            assert found
            origins, moves, log_probs, _ = found
            table[rows][origins, moves @ n_moves ** np.arange(n_agents)[::-1]] = log_probs
        return table

    def greedy_paths(self, ranks: Ints) -> GreedyPaths:
        return follow_turns(self, ranks)


class _AskedTurn(Turn):
    def __init__(self, ask: Callable[[Ints], Floats], questions: Ints, log_probs: Floats) -> None:
        self._ask, self._questions, self.log_probs = ask, questions, log_probs

    def then(self, rows: Ints, moves: Ints) -> Turn:
        questions = np.column_stack([self._questions[rows], moves])
        # The function need not be defined after a move that it never makes.
        if (possible := self.log_probs[rows, moves] > -np.inf).all():
            return _AskedTurn(self._ask, questions, self._ask(questions))
        log_probs = np.full((len(rows), self.log_probs.shape[1]), -np.inf)
        if possible.any():
            log_probs[possible] = self._ask(questions[possible])
        return _AskedTurn(self._ask, questions, log_probs)
