"""Distributions over trajectories, and policies: those that can be asked one step at a time.

Methods that take ``positions`` or ``paths`` are for users and check their input. Those that take
``states`` work on state numbers and in log-probabilities.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any, Self, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, Rng, batches, checked_count, log_of
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from inference.support.logspace import log_softmax, log_sum
from klcontrol.model.problem import Problem
from klcontrol.policies.rollout import Decision, Transition, paths_of, roll_out

# Picks moves (batch, agents) from log-probabilities (batch, agents, move), given which rows of the
# batch and which agents those are.
Choose: TypeAlias = Callable[[Floats, slice, slice], Ints]

MAX_JOINT_MOVES = 5**10  # ten hunters, whose table takes 78 MB for one state
_TINY = 1e-290  # a smaller sum of probabilities may have lost terms to underflow
_EVERY = slice(None)


def given(moves: Ints) -> Choose:
    """Choose these moves, (batch, agent)."""
    return lambda log_probs, rows, agents: moves[rows, agents]


def drawn(uniforms: Floats) -> Choose:
    """Choose at random, spending one uniform number (batch, agent) on each choice."""
    return lambda log_probs, rows, agents: draw(log_probs, uniforms[rows, agents])


def draw(log_probs: Floats, uniforms: Floats) -> Ints:
    """Draw an index along the last axis by inverting the cumulative distribution."""
    # Column by column, because numpy is slow along a short last axis.
    cumulative = list(accumulate(np.moveaxis(np.exp(log_probs), -1, 0)))
    threshold = uniforms * cumulative.pop()
    drawn = np.zeros(threshold.shape, np.int64)
    for so_far in cumulative:
        drawn += so_far <= threshold
    return drawn


def of_moves(table: np.ndarray, moves: Ints) -> np.ndarray:
    """Pick from (..., move) the entry of each of ``moves`` (...)."""
    return table.take(np.arange(0, table.size, table.shape[-1]).reshape(moves.shape) + moves)


def own_moves(problem: Problem, joint_moves: ArrayLike) -> Ints:
    """Split joint moves (...) into each agent's, (..., agent)."""
    places = problem.n_moves ** np.arange(problem.n_agents)[::-1]
    return np.asarray(joint_moves, np.int64)[..., None] // places % problem.n_moves


class TrajectoryDistribution(ABC):
    """A distribution over a problem's joint trajectories. This is what gets scored."""

    problem: Problem
    affordable_samples = 10_000  # how many trajectories scoring draws by default

    @cached_property
    def limits(self) -> Limits:
        """What samples and tables may take. A solution's policy has those of its solver."""
        return Limits()

    @abstractmethod
    def sample_states(self, n: int, rng: np.random.Generator) -> Ints:
        """Draw paths of states, (n, T+1, agent)."""

    @abstractmethod
    def log_prob_states(self, paths: Ints) -> Floats:
        """Log-probability of paths of states (n, T+1, agent) that are possible under q."""

    def sample_with_log_prob(self, n: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Draw paths of states, with their log-probabilities."""
        paths = self.sample_states(n, rng)
        return paths, self.log_prob_states(paths)

    def for_problem(self, problem: Problem) -> Self:
        """Return this distribution as it plays ``problem``, or say why it does not fit."""
        if not self.problem.same_dynamics(problem):
            raise ValueError(
                f"the policy was made for {self.problem!r}, whose starts, horizon or dynamics "
                f"differ from those of {problem!r}"
            )
        return self

    def sample(self, n: int, *, rng: Rng = None) -> Ints:
        """Draw ``n`` trajectories: (n, T+1, M, 2) cells in a stag hunt, else (n, T+1, M) states."""
        problem = self.problem
        size = 32 * checked_count("n", n, 0) * (problem.horizon + 1) * problem.n_agents
        self.limits.check(size, f"{n:,} trajectories", "draw fewer at once")
        return problem.to_positions(self.sample_states(n, np.random.default_rng(rng)))

    def log_prob(self, paths: ArrayLike) -> Floats:
        """Return each trajectory's log-probability; -inf for one that cannot happen."""
        problem = self.problem
        states = problem.to_states(paths)
        if states.shape[-2:-1] != (problem.horizon + 1,):
            raise ValueError(
                f"a trajectory has {problem.horizon + 1} time steps, the start included; "
                f"got shape {np.shape(paths)}"
            )
        flat = states.reshape(-1, *states.shape[-2:])
        legal = problem.passive.log_prob(flat) > -np.inf
        log_probs = np.full(len(flat), -np.inf)
        if legal.any():
            log_probs[legal] = self.log_prob_states(flat[legal])
        return log_probs.reshape(states.shape[:-2])[()]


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
        n_moves = self.problem.n_moves
        moves, log_probs = np.empty(states.shape, np.int64), np.empty((*states.shape, n_moves))
        for rows in batches(len(states), self.table_width):
            table = self.log_moves(t, states[rows])
            if self.independent:
                log_probs[rows], moves[rows] = table, choose(table, rows, _EVERY)
                continue
            for agent in range(states.shape[1]):
                one = slice(agent, agent + 1)
                table = table.reshape(len(table), n_moves, -1)
                log_probs[rows, agent] = log_softmax(log_sum(table))
                moves[rows, one] = choose(log_probs[rows, one], rows, one)
                table = table[np.arange(len(table)), moves[rows, agent]]
        return moves, log_probs

    def advance(self, t: int, states: Ints, choose: Choose, memory: Any) -> Decision[Floats]:
        """``decide`` within a rollout. ``memory`` starts as None; a Markov policy leaves it so."""
        return Decision(*self.decide(t, states, choose))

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

    def _check_size(self, states: Ints, bytes_each: float) -> None:
        what = f"the moves of {len(states):,} states"
        self.limits.check(len(states) * bytes_each, what, "ask for fewer at once")

    def __call__(self, t: int, positions: ArrayLike, *, log: bool = False) -> Floats:
        """Return move probabilities, or with ``log`` their logarithms, shaped as ``log_moves``."""
        states, batch = self.query(t, positions)
        self._check_size(states, 24 * self.table_width)
        table = self.log_moves(t, states)
        table = table.reshape(*batch, *table.shape[1:])
        return table if log else np.exp(table)

    def marginals(self, t: int, positions: ArrayLike) -> Floats:
        """Return each agent's own move probabilities, (batch, agent, move), for any number."""
        states, batch = self.query(t, positions)
        own = self.move_marginals(t, states) if len(states) else np.empty(0)
        return np.exp(own).reshape(*batch, states.shape[1], self.problem.n_moves)

    def act(self, t: int, positions: ArrayLike, *, rng: Rng = None) -> Ints:
        """Draw a joint move, (batch, agent). This works for any number of agents."""
        states, batch = self.query(t, positions)
        moves, _ = self.decide(t, states, drawn(np.random.default_rng(rng).random(states.shape)))
        return moves.reshape(*batch, states.shape[1])

    def conditionals(self, t: int, positions: ArrayLike, moves: ArrayLike) -> Floats:
        """Return each agent's move log-probabilities given the ``moves`` of the agents before it.

        ``moves`` is (batch, agent), the result (batch, agent, move).
        """
        states, batch = self.query(t, positions)
        chosen, n_moves = np.asarray(moves), self.problem.n_moves
        if chosen.shape != (*batch, states.shape[1]) or not np.isin(chosen, range(n_moves)).all():
            raise ValueError(
                f"moves must be numbers from 0 to {n_moves - 1} in shape "
                f"{(*batch, states.shape[1])}, got shape {chosen.shape}"
            )
        _, log_probs = self.decide(t, states, given(chosen.reshape(states.shape).astype(np.int64)))
        return log_probs.reshape(*chosen.shape, n_moves)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.problem!r})"


def is_markov(policy: TrajectoryDistribution) -> TypeGuard[Policy]:
    """Whether the time and the state are all that its moves depend on, so ``log_moves`` holds."""
    return isinstance(policy, Policy) and type(policy).advance is Policy.advance
