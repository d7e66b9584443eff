"""A distribution over trajectories, which is what gets scored."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, Rng, checked_count
from inference.support.limits import Limits
from klcontrol.model.problem import Problem


class TrajectoryDistribution(ABC):
    """A distribution over a problem's joint trajectories. This is what gets scored."""

    problem: Problem
    affordable_samples = 10_000  # how many trajectories scoring draws by default
    heeds_chance = False  # whether it is known to leave uncontrolled agents to q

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
                f"the policy was made for {self.problem!r}, whose starts, horizon, dynamics or "
                f"uncontrolled agents differ from those of {problem!r}"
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
