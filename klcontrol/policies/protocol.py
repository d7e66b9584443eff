"""Policies: the distributions over trajectories that can be asked one step at a time.

Methods that take ``positions`` or ``paths`` are for users and check their input. Those that take
``states`` work on state numbers and in log-probabilities.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, Rng, batches, checked_count, log_of
from inference.support.errors import TooLargeError
from inference.support.logspace import log_sum
from klcontrol.model.problem import Problem
from klcontrol.policies.distribution import TrajectoryDistribution as TrajectoryDistribution
from klcontrol.policies.rollout import Decision, Transition, paths_of, roll_out
from klcontrol.policies.turns import Choose as Choose
from klcontrol.policies.turns import IndependentTurn, JointTurn, RedecidedTurn, Turn, take_turns
from klcontrol.policies.turns import draw as draw
from klcontrol.policies.turns import drawn as drawn
from klcontrol.policies.turns import given as given
from klcontrol.policies.turns import of_moves as of_moves

MEMORY_NEEDED = (
    "this policy has a memory, so the time and the positions do not fix its moves; give act or "
    "conditionals the earlier positions as past=, or use sample and log_prob"
)
MAX_JOINT_MOVES = 5**10  # ten hunters, whose table takes 78 MB for one state
_TINY = 1e-290  # a smaller sum of probabilities may have lost terms to underflow
_EVERY = slice(None)


def own_moves(problem: Problem, joint_moves: ArrayLike) -> Ints:
    """Split joint moves (...) into each agent's, (..., agent)."""
    places = problem.n_moves ** np.arange(problem.n_agents)[::-1]
    return np.asarray(joint_moves, np.int64)[..., None] // places % problem.n_moves


class Policy(TrajectoryDistribution):
    """A policy. A subclass sets ``problem`` and ``independent`` and writes ``log_moves``.

    It is Markov, unless it overrides ``advance`` to carry a memory from step to step.

    Attributes
    ----------
    independent
        Whether the agents choose independently, given the time and the joint state.
    """

    independent: bool

    @abstractmethod
    def log_moves(self, t: int, states: Ints) -> Floats:
        """Log-probabilities of the moves at time ``t`` from ``states`` (batch, agent).

        The result is (batch, agent, move) if ``independent``, else (batch, move ** agents) with
        agent 0 slowest. Rows are normalised, and blocked moves have -inf.
        """

    @property
    def table_width(self) -> int:
        """How many numbers ``log_moves`` returns for one state."""
        n_moves, n_agents = self.problem.n_moves, self.problem.n_agents
        if self.independent:
            return n_moves * n_agents
        if n_moves ** min(n_agents, 64) > MAX_JOINT_MOVES:
            raise TooLargeError(
                f"{n_agents} agents have {n_moves}^{n_agents} joint moves, too many for a table; "
                "use the policy's act, marginals or conditionals"
            )
        return int(n_moves**n_agents)

    @property
    def quick_turns(self) -> bool:
        """Whether all agents' turns together take about as long as one step, and not each."""
        return is_markov(self) and (self.independent or type(self).decide is Policy.decide)

    @property
    def step_width(self) -> int:
        """How many numbers a step holds for one state."""
        own = self.problem.n_agents * self.problem.n_moves
        return self.table_width if self.quick_turns else own

    def no_moves(self) -> Floats:
        """``log_moves`` of an empty batch, which users' code is spared."""
        own = (self.problem.n_agents, self.problem.n_moves)
        return np.empty((0, *own) if self.independent else (0, self.table_width))

    def move_marginals(self, t: int, states: Ints) -> Floats:
        """Each agent's own move log-probabilities, (batch, agent, move)."""
        table, n_moves = self.log_moves(t, states), self.problem.n_moves
        if self.independent:
            return table
        n_agents = states.shape[1]
        chances, own = np.exp(table), np.empty((*states.shape, n_moves))
        for agent in range(n_agents):
            chances = chances.reshape(len(table), n_moves, -1)
            own[:, agent], chances = np.einsum("bmr->bm", chances), np.einsum("bmr->br", chances)
        # Where a move's chance may have underflowed, sum the logarithms instead.
        tiny = ((own < _TINY) & (self.problem.passive.log_moves(states) > -np.inf)).any(axis=(1, 2))
        own, count = log_of(own), int(tiny.sum())
        for agent in range(n_agents if count else 0):
            by_move = table[tiny].reshape(count, n_moves**agent, n_moves, -1).swapaxes(1, 2)
            own[tiny, agent] = log_sum(by_move.reshape(count, n_moves, -1))
        return own

    def decide(self, t: int, states: Ints, choose: Choose) -> tuple[Ints, Floats]:
        """Choose a joint move agent by agent.

        Returns the moves (batch, agent), and each agent's log-probabilities given the choices of
        the agents before it, (batch, agent, move).
        """
        return decided(self, len(states), lambda rows: self.log_moves(t, states[rows]), choose)

    def advance(self, t: int, states: Ints, choose: Choose, memory: Any) -> Decision[Floats]:
        """``decide`` within a rollout. ``memory`` starts as None; a Markov policy leaves it so."""
        return Decision(*self.decide(t, states, choose))

    def memory_after(self, paths: Ints) -> Any:
        """What ``advance`` remembers on coming to the last states of ``paths``, from time 0."""
        memory = None
        for t in range(0 if is_markov(self) else paths.shape[1] - 1):
            moves = self.problem.passive.moves_between(paths[:, t], paths[:, t + 1])[0]
            memory = self.advance(t, paths[:, t], given(moves), memory).memory
        return memory

    def turn(
        self, t: int, paths: Ints, carried: Floats | None = None, guess: Ints | None = None
    ) -> Turn:
        """The first agent's turn at the end of ``paths`` (batch, time, agent).

        What the last step's turn ``carried``, or a ``guess`` at the moves, may save work.
        """
        if self.quick_turns:
            return self._turn_in(self.log_moves(t, paths[:, -1]))

        def decide(rows: Ints, choose: Choose) -> tuple[Ints, Floats]:
            return self.advance(t, paths[rows, -1], choose, self.memory_after(paths[rows]))[:2]

        return RedecidedTurn.first(
            decide, np.full_like(paths[:, -1], -1) if guess is None else guess
        )

    def _turn_in(self, table: Floats) -> Turn:
        if self.independent:
            return IndependentTurn(table, np.arange(len(table)))
        return JointTurn(table, self.problem.n_moves)

    def play(self, n: int, chooser: Callable[[int], Choose]) -> Iterator[Transition[Floats]]:
        """Roll out ``n`` episodes, choosing by ``chooser(t)``. The details are ``decide``'s."""
        return roll_out(self.problem, n, lambda t, x, kept: self.advance(t, x, chooser(t), kept))

    def sample_states(self, n: int, rng: np.random.Generator) -> Ints:
        return paths_of(self.play(n, lambda t: drawn(rng.random((n, self.problem.n_agents)))))

    def log_prob_states(self, paths: Ints) -> Floats:
        moves = self.problem.passive.moves_between(paths[:, :-1], paths[:, 1:])[0]
        total = np.zeros(len(paths))

        def chooser(t: int) -> Choose:
            # A policy need not be defined where it never goes, so a lost episode plays on freely.
            def choose(log_probs: Floats, rows: slice, agents: slice) -> Ints:
                wanted = moves[rows, t, agents].copy()
                total[rows] += of_moves(log_probs, wanted).sum(axis=1)
                lost = total[rows] == -np.inf
                wanted[lost] = log_probs[lost].argmax(axis=-1)
                return wanted

            return choose

        deque(self.play(len(paths), chooser), maxlen=0)
        return total

    def query(
        self, t: int, positions: ArrayLike, last: int | None = None
    ) -> tuple[Ints, tuple[int, ...]]:
        """Check a user's query. Returns states (batch, agent), and the batch shape they came in."""
        last = self.problem.horizon - 1 if last is None else last
        if checked_count("t", t, 0) > last:
            raise ValueError(f"t runs from 0 to {last}, got {t}")
        given = self.problem.to_states(positions)
        states = given.reshape(-1, given.shape[-1])
        self._check_size(states, 24 * self.problem.n_agents * self.problem.n_moves)
        return states, given.shape[:-1]

    def _query_state(self, t: int, positions: ArrayLike) -> tuple[Ints, tuple[int, ...]]:
        if not is_markov(self):
            raise ValueError(MEMORY_NEEDED)
        return self.query(t, positions)

    def _recalled(
        self, t: int, states: Ints, batch: tuple[int, ...], past: ArrayLike | None
    ) -> Any:
        """Check a user's ``past``, and return the memory that it leaves."""
        if is_markov(self) or t == 0 or not len(states):
            return None
        if past is None:
            raise ValueError(MEMORY_NEEDED)
        earlier, n_agents = self.problem.to_states(past), self.problem.n_agents
        if earlier.shape != (*batch, t, n_agents):
            raise ValueError(
                f"past must hold the positions at the {t} times before t={t}, after the batch's "
                f"axes {batch}; got shape {np.shape(past)}"
            )
        paths = np.concatenate([earlier.reshape(-1, t, n_agents), states[:, None]], axis=1)
        if not self.problem.passive.moves_between(paths[:, :-1], paths[:, 1:])[1].all():
            raise ValueError("past and positions must form a path, with one move at each step")
        return self.memory_after(paths)

    def _check_size(self, states: Ints, bytes_each: float) -> None:
        what = f"the moves of {len(states):,} states"
        self.limits.check(len(states) * bytes_each, what, "ask for fewer at once")

    def __call__(self, t: int, positions: ArrayLike, *, log: bool = False) -> Floats:
        """Return move probabilities, or with ``log`` their logarithms, shaped as ``log_moves``."""
        states, batch = self._query_state(t, positions)
        self._check_size(states, 24 * self.table_width)
        table = self.log_moves(t, states)
        table = table.reshape(*batch, *table.shape[1:])
        return table if log else np.exp(table)

    def marginals(self, t: int, positions: ArrayLike) -> Floats:
        """Return each agent's own move probabilities, (batch, agent, move), for any number."""
        states, batch = self._query_state(t, positions)
        own = self.move_marginals(t, states) if len(states) else np.empty(0)
        return np.exp(own).reshape(*batch, states.shape[1], self.problem.n_moves)

    def act(
        self, t: int, positions: ArrayLike, *, past: ArrayLike | None = None, rng: Rng = None
    ) -> Ints:
        """Draw a joint move, (batch, agent). This works for any number of agents.

        A policy with a memory needs the ``past``: the positions at times 0 … t-1, (batch, t, ...).
        """
        states, batch = self.query(t, positions)
        choose = drawn(np.random.default_rng(rng).random(states.shape))
        step = self.advance(t, states, choose, self._recalled(t, states, batch, past))
        if (step.details[:, 0] == -np.inf).all(axis=-1).any():
            raise ValueError("the policy never takes this path, so it has no move after it")
        return step.moves.reshape(*batch, states.shape[1])

    def conditionals(
        self, t: int, positions: ArrayLike, moves: ArrayLike, *, past: ArrayLike | None = None
    ) -> Floats:
        """Return each agent's move log-probabilities given the ``moves`` of the agents before it.

        ``moves`` is (batch, agent), the result (batch, agent, move). ``past`` is as in ``act``.
        """
        states, batch = self.query(t, positions)
        choose = given(self.problem.checked_moves(states, moves, batch))
        step = self.advance(t, states, choose, self._recalled(t, states, batch, past))
        return step.details.reshape(*batch, states.shape[1], self.problem.n_moves)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.problem!r})"


def decided(
    policy: Policy, count: int, table_of: Callable[[slice], Floats], choose: Choose
) -> tuple[Ints, Floats]:
    """``Policy.decide`` for ``count`` rows, from their tables in the shape of ``log_moves``."""
    n_agents, n_moves = policy.problem.n_agents, policy.problem.n_moves
    moves, log_probs = np.empty((count, n_agents), np.int64), np.empty((count, n_agents, n_moves))
    for rows in batches(count, policy.table_width):
        table = table_of(rows)
        if policy.independent:
            log_probs[rows], moves[rows] = table, choose(table, rows, _EVERY)
        else:
            take_turns(JointTurn(table, n_moves), choose, rows, moves, log_probs)
    return moves, log_probs


def is_markov(policy: TrajectoryDistribution) -> TypeGuard[Policy]:
    """Whether the time and the state are all that its moves depend on, so ``log_moves`` holds."""
    return isinstance(policy, Policy) and type(policy).advance is Policy.advance
