"""Policies for problems without a horizon. They ignore the time, and play for any length."""

import math

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, Rng, batches, checked_count
from inference.support.logspace import log_sum
from klcontrol.model.dynamics import Passive
from klcontrol.model.horizons import FINITE, FIRST_EXIT, ended, exited
from klcontrol.model.problem import MAX_HORIZON, Problem
from klcontrol.policies.distribution import TrajectoryDistribution
from klcontrol.policies.protocol import Policy, drawn, is_markov
from klcontrol.policies.rollout import roll_out

NOT_BY_STATE = (
    "without a horizon, a policy must give its moves by the state alone; this one has a memory, "
    "as a mixture has of its coin, or only whole paths"
)
_AVERAGE_STEPS = 100  # of a sample, by default
_NEGLIGIBLE = 1e-6  # the discount of the steps that a sample leaves out, by default
_PROBED_TIMES, _PROBED_STATES = (1, 2, 3, 10, 1001), 256
_ALIKE = 1e-5  # probabilities; a network's answer varies a little with its batch


def stand_in(problem: Problem, horizon: int, kind: type[Problem] = Problem) -> Problem:
    """The problem with a horizon, for code that counts steps. Only step 1 has rewards to read."""
    finite = object.__new__(kind)
    vars(finite).update(vars(problem), horizon=horizon, endless=False, criterion=FINITE)
    return finite


def first_step(problem: Problem) -> Problem:
    """A stand-in to read a user's policy on. At an exit every move is open, and stays."""
    dynamics = problem.dynamics
    log_passive = dynamics.log_passive.copy()
    for first, states in zip(dynamics.first_row, problem.exits, strict=False):
        for row in first + states:
            low, high = dynamics.row_start[row : row + 2]
            log_passive[low:high] = -math.log(high - low)
    finite, dynamics = (
        stand_in(problem, 1, type(problem)),
        dynamics._replace(log_passive=log_passive),
    )
    vars(finite).update(dynamics=dynamics, passive=Passive(dynamics, problem.starts))
    return finite


class EndlessPolicy(Policy):
    """Samples and log-probabilities without a horizon."""

    longest_episode = MAX_HORIZON  # up to an exit, which the policy may never reach

    def sample(self, n: int, steps: int | None = None, *, rng: Rng = None) -> Ints:
        """Draw trajectories: (n, steps + 1, M, 2) cells, or (n, steps + 1, M) states.

        By default they run until all have ended, until the discount is below 1e-6, or on average
        for 100 steps. An episode that has ended repeats its last state.
        """
        steps = steps if steps is None else checked_count("steps", steps)
        paths = self.sample_states(checked_count("n", n, 0), np.random.default_rng(rng), steps)
        return self.problem.to_positions(paths)

    def sample_states(self, n: int, rng: np.random.Generator, steps: int | None = None) -> Ints:
        problem = self.problem
        length = self.longest_episode if problem.criterion == FIRST_EXIT else _AVERAGE_STEPS
        if problem.discount:
            length = min(math.ceil(math.log(_NEGLIGIBLE, problem.discount)), MAX_HORIZON)

        def check_size(length: int) -> None:
            size, what = 32.0 * (n + 8) * length * problem.n_agents, f"{n:,} trajectories"
            self.limits.check(size, f"{what} of {length:,} steps", "draw fewer, or give steps=")

        check_size(steps or 1)
        path = [np.tile(problem.starts, (n, 1))]
        play = roll_out(
            stand_in(problem, steps or length),
            n,
            lambda t, x, kept: self.advance(t, x, drawn(rng.random(x.shape)), kept),
        )
        while not (over := ended(problem.exits, path[-1])).all() or steps:
            if (step := next(play, None)) is None:
                break
            check_size(len(path))
            path.append(np.where(over[:, None], path[-1], step.next_states))
        return np.stack(path, axis=1)

    def log_prob(self, paths: ArrayLike) -> Floats:
        """Return the log-probability of trajectories of any length, each up to where it ends."""
        states = self.problem.to_states(paths)
        if states.ndim < 2 or not states.shape[-2]:
            raise ValueError(f"a trajectory needs an axis of time steps; got {np.shape(paths)}")
        flat = states.reshape(-1, *states.shape[-2:])
        return self.log_prob_states(flat).reshape(states.shape[:-2])[()]

    def log_prob_states(self, paths: Ints) -> Floats:
        problem = self.problem
        total = np.where((paths[:, 0] == problem.starts).all(axis=1), 0.0, -np.inf)
        for before, after in zip(paths.swapaxes(0, 1), paths.swapaxes(0, 1)[1:], strict=False):
            moves, legal = problem.passive.moves_between(before, after)
            over = ended(problem.exits, before)
            total[~np.where(over[:, None], before == after, legal).all(axis=1)] = -np.inf
            going = np.flatnonzero(~over & (total > -np.inf))
            for part in batches(len(going), self.table_width):
                rows = going[part]
                total[rows] += self.log_chances_of(before[rows], np.arange(len(rows)), moves[rows])
        return total

    def log_chances_of(self, states: Ints, rows: Ints, moves: Ints) -> Floats:
        """The log-probabilities of joint moves (move, agent), each from its row of ``states``."""
        table, agents = self.log_moves(0, states), np.arange(states.shape[1])
        if self.independent:
            return np.asarray(table[rows[:, None], agents, moves].sum(axis=1))
        return np.asarray(table[rows, moves @ self.problem.n_moves ** agents[::-1]])

    def check_timeless(self, states: Ints) -> None:
        """Refuse if the moves in these states are seen to change with the time."""


class AnyEndless(EndlessPolicy):
    """Another policy, as it plays an endless problem.

    Agents that are uncontrolled or on an exit follow q, whatever it says of them.
    """

    def __init__(self, policy: TrajectoryDistribution, problem: Problem) -> None:
        if not is_markov(policy):
            raise ValueError(NOT_BY_STATE)
        self.problem, self._policy, self.independent = problem, policy, policy.independent
        self.check_timeless(problem.starts[None])

    def check_timeless(self, states: Ints) -> None:
        states = states[~ended(self.problem.exits, states)]
        states = states[:: max(1, len(states) // _PROBED_STATES)]
        if not len(states):
            return
        first, rule = self._policy.log_moves(0, states), "without a horizon, a policy must ignore t"
        for t in _PROBED_TIMES:
            try:
                later = self._policy.log_moves(t, states)
            except LookupError as error:
                raise ValueError(f"{rule}, and this one has no moves for t={t}") from error
            if (changed := np.argwhere(abs(np.exp(later) - np.exp(first)) > _ALIKE)).size:
                state = self.problem.describe(states[changed[0, 0]])
                raise ValueError(f"{rule}, but in state {state} its moves at t=0 and t={t} differ")

    def log_moves(self, t: int, states: Ints) -> Floats:
        problem, n_moves = self.problem, self.problem.n_moves
        over, forced = ended(problem.exits, states), exited(problem.exits, states)
        forced[over], forced[:, list(problem.uncontrolled)] = True, True
        own = (problem.n_agents, n_moves) if self.independent else (self.table_width,)
        table = np.full((len(states), *own), -math.log(own[-1]))
        if not over.all():
            table[~over] = self._policy.log_moves(0, states[~over])
        if not forced.any():
            return table
        passive = problem.passive.log_moves(states)
        if self.independent:
            return np.where(forced[..., None], passive, table)
        for agent in np.flatnonzero(forced.any(axis=0)):
            rows = np.flatnonzero(forced[:, agent])
            by_move = table[rows].reshape(len(rows), n_moves**agent, n_moves, -1)
            others = log_sum(by_move.swapaxes(2, 3))[:, :, None]
            table[rows] = (others + passive[rows, agent][:, None, :, None]).reshape(len(rows), -1)
        return table
