"""Users' functions as policies: asked, read, checked, and refused if they do not repeat."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from inference.support.arrays import Floats, Ints, batches
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import MAX_JOINT_MOVES, Policy, own_moves
from klcontrol.policies.rollout import Decision, roll_out
from klcontrol.policies.users.checks import Asked, Reply, answered_agents
from klcontrol.policies.users.outputs import Logits, Scale, move_names, plain_output
from klcontrol.policies.users.repeatability import EPISODES, Answer, Repeater

STATE_ENTRIES = 256  # what a network may hold for a state; it also keeps Ctrl-C prompt
_SPOT_CHECKED_BATCH = 8  # smaller ones are no wider a test than the episodes were

# Given the time and the questions, picks a column in each row of the answer, (batch, agent or 1).
Pick = Callable[[int, Ints], Ints]


class FunctionPolicy(Policy):
    """Wraps a function. A subclass says what a question is: a row of all that it is shown."""

    heeds_chance = True

    def __init__(
        self, function: Callable[..., Any], problem: Problem, scale: Scale, vet: bool = True
    ) -> None:
        self.problem, self._function, self._scale = problem, function, scale
        self._move_names, self._shapes = move_names(problem), self._answer_shapes()
        if vet:
            Repeater(self._ask, self._where).check_episodes(self._try_out())
        else:
            self._ask(0, problem.starts[None])

    @abstractmethod
    def _call(self, t: int, questions: Ints) -> Any:
        """Call the function. At the start, the first question is the joint state."""

    def _where(self, t: int, questions: Ints) -> Asked:
        return Asked(self.problem, t, questions[:, -self.problem.n_agents :])

    def _answer_shapes(self) -> list[tuple[int, ...]]:
        """Those of one row of a table."""
        counts, n_moves = answered_agents(self.problem), self.problem.n_moves
        joint = [(n_moves ** min(count, 64),) for count in counts]
        return [(count, n_moves) for count in counts] + [
            s for s in joint if s[0] <= MAX_JOINT_MOVES
        ]

    def _trial_step(self, t: int, states: Ints, memory: Any, pick: Pick) -> Decision[None]:
        picks = pick(t, states)
        return Decision(picks if self.independent else own_moves(self.problem, picks[:, 0]), None)

    def _try_out(self) -> list[Answer]:
        """Play a few episodes that part ways wherever the policy lets them, however rarely."""
        rng, apart = np.random.default_rng(0), np.arange(EPISODES)[:, None] / EPISODES
        answers = []

        def pick(t: int, questions: Ints) -> Ints:
            answers.append(Answer.of(t, questions, reply := self._ask(t, questions)))
            possible = self._where(t, questions).log_probabilities(reply) > -np.inf
            counts = possible.reshape(EPISODES, -1, possible.shape[-1]).cumsum(-1, dtype=np.int32)
            shares = (rng.random(counts.shape[1]) + apart) % 1
            thresholds = (shares * counts[..., -1]).astype(np.int32)
            return np.asarray((counts > thresholds[..., None]).argmax(-1))

        deque(roll_out(self.problem, EPISODES, partial(self._trial_step, pick=pick)), maxlen=0)
        return answers

    def _ask(self, t: int, questions: Ints) -> Reply:
        returned, where = self._call(t, questions), self._where(t, questions)
        try:
            output = plain_output(returned, "its answer", self._move_names)
        except (TypeError, ValueError, RuntimeError) as error:
            rest = "; leave out any value or hidden state" if isinstance(returned, tuple) else ""
            where.refuse(0, f"returned something that is no array of numbers ({error}){rest}")
        table, scale = output, self._scale
        if isinstance(table, Logits):
            table, scale = table.logits, "logits"
        elif self._are_moves(table, where):
            table, scale = self._one_hot(table, where), "probabilities"
        if table.shape[1:] not in self._shapes or len(table) != len(questions):
            wanted = " or ".join(str((len(questions), *shape)) for shape in self._shapes)
            moves = (len(questions), answered_agents(self.problem)[0])[
                : 2 if where.agent is None else 1
            ]
            what = f"returned shape {table.shape} for a batch of {len(questions)}"
            where.refuse(0, f"{what}; expected {wanted}, or moves {moves} of an integer type")
        self._shapes = [table.shape[1:]]
        if where.agent is not None:
            self.independent = False
            return Reply.of(table[:, None], scale)
        reply = where.left_to_chance(Reply.of(table, scale))
        self.independent = reply.table.ndim == 3
        return reply

    def _are_moves(self, given: np.ndarray, where: Asked) -> bool:
        """Integers are moves unless they have a table's shape, as a one-hot does. Floats never."""
        counts, batch = (
            answered_agents(self.problem) if where.agent is None else [1],
            len(where.states),
        )
        shapes = [*((batch, count) for count in counts), *([(batch,)] if 1 in counts else [])]
        is_table = given.shape[1:] in self._shapes and given.any()
        return given.dtype.kind in "iu" and given.shape in shapes and not is_table

    def _one_hot(self, moves: np.ndarray, where: Asked) -> np.ndarray:
        moves, n_moves = moves.reshape(len(moves), -1), self.problem.n_moves
        what = f"returned the move {{value}}{{whose}}; moves are 0 to {n_moves - 1}"
        where.check((moves < 0) | (moves >= n_moves), moves, what, True)
        table = moves[..., None] == np.arange(n_moves)
        return np.asarray(table if where.agent is None else table[:, 0])

    def _log_probs(self, t: int, questions: Ints) -> Floats:
        """The checked answers. Part of a large batch is asked about twice."""
        if not len(questions):
            return self.no_moves()
        reply = self._ask(t, questions)
        some = Answer.spot(t, questions, reply) if len(questions) >= _SPOT_CHECKED_BATCH else None
        table = self._where(t, questions).log_probabilities(reply)
        if some:
            Repeater(self._ask, self._where).check_rows(some)
        return table

    def _in_batches(self, t: int, questions: Ints, states_each: int = 1) -> Floats:
        parts = batches(len(questions), STATE_ENTRIES * states_each)
        return np.concatenate([self._log_probs(t, questions[rows]) for rows in parts])


class CallablePolicy(FunctionPolicy):
    """Wraps ``function(t, positions)``."""

    def _call(self, t: int, questions: Ints) -> Any:
        return self._function(t, self.problem.to_positions(questions))

    def log_moves(self, t: int, states: Ints) -> Floats:
        return self._log_probs(t, states)
