"""What ``solve`` returns, whichever the method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from inference.approximate.loopy import check_settings
from inference.support.arrays import Floats, Ints, Rng, checked_count, read_only
from inference.support.display import Summarised
from inference.support.limits import Limits
from klcontrol.model.problem import Problem, Regime, checked_problem, regime_text
from klcontrol.policies.protocol import Policy, TrajectoryDistribution
from klcontrol.solvers.demonstrations import Demonstrations, demonstrate


@dataclass(frozen=True)
class Options:
    """What every solver is handed: the keyword arguments of ``solve``, checked."""

    limits: Limits
    damping: float | None = None
    max_iterations: int | None = None
    tolerance: float = 1e-6
    warm_start: bool = False
    precision: float | None = None
    rng: Rng = None

    def __post_init__(self) -> None:
        rounds = 1 if self.max_iterations is None else self.max_iterations
        check_settings(self.damping, rounds, self.tolerance)


class Solution(Summarised, ABC):
    """A controlled process at one λ. All but ``log_z`` is computed on first use.

    Attributes
    ----------
    problem, lam, method
        What was solved, at which λ, and by which method of ``solve``.
    log_z
        The log of Z = E_q[exp(r / λ)]. None with a discount or uncontrolled agents: there is no Z.
    exact
        False for BP, whose ``log_z``, ``cost`` and its parts are Bethe estimates. What its policy
        really costs comes from ``comparisons.evaluate``.
    converged, iterations, residual
        How BP ended; None for exact methods.
    log_z_se
        The standard error of a Monte Carlo ``log_z``; None for the other methods.
    stag_probability_se
        Nonzero only where ``stag_probability`` had to be sampled.
    """

    method: str
    exact: bool
    log_z_kind = "exact"  # or what kind of estimate it is
    log_z_se: float | None = None
    converged: bool | None = None
    iterations: int | None = None
    residual: float | None = None

    def __init__(self, problem: Problem, lam: float, log_z: float, limits: Limits) -> None:
        """Where there is no Z, ``log_z`` is the value at the start, over λ."""
        self.problem, self.lam, self._start_value, self.limits = problem, lam, log_z, limits
        self.log_z: float = None if problem.discount or problem.uncontrolled else log_z  # type: ignore[assignment]

    @property
    @abstractmethod
    def policy(self) -> TrajectoryDistribution:
        """The control law."""

    @property
    @abstractmethod
    def expected_reward(self) -> float:
        """E[r], over all scored steps."""

    @property
    @abstractmethod
    def catch_probabilities(self) -> Floats:
        """Each stag's chance to be caught at T; in a general problem, each quorum's to be met."""

    @abstractmethod
    def state_marginal(self, t: int, agent: int) -> tuple[Ints, Floats]:
        """The state numbers that an agent can be in at a time ``t`` > 0, and their chances."""

    @abstractmethod
    def _catch_chance(self) -> tuple[float, float]:
        """The chance that some quorum is met at T, and its standard error."""

    @property
    def cost(self) -> float:
        """``lam * control_cost - expected_reward``, which is -λ log Z where there is a Z."""
        return 0.0 - self.lam * self._start_value

    @property
    def control_cost(self) -> float:
        """KL(p‖q), in nats."""
        return max(0.0, self.expected_reward / self.lam - self._start_value)

    @cached_property
    def _stag_probability(self) -> tuple[float | None, float | None]:
        return self._catch_chance() if self.problem.reports_catches else (None, None)

    @property
    def stag_probability(self) -> float | None:
        """The chance that the policy catches some stag at T; None outside the stag hunt."""
        return self._stag_probability[0]

    @property
    def stag_probability_se(self) -> float | None:
        return self._stag_probability[1]

    @cached_property
    def _regime(self) -> Regime | None:
        return self.problem.regime(self.policy)

    @cached_property
    def _label(self) -> Regime | None:
        """The regime without the search through ties, which can take several times as long."""
        known = "_regime" in self.__dict__
        return self._regime if known else self.problem.regime(self.policy, ties=False)

    @property
    def regime(self) -> str | None:
        """``"payoff"``, ``"risk"`` or ``"none"``; None outside the stag hunt."""
        return self._label.label if self._label else None

    @property
    def regime_rule(self) -> str | None:
        """How the most probable moves were chosen."""
        return self._label.rule if self._label else None

    @property
    def regime_tie(self) -> bool | None:
        """Whether breaking a tie between moves another way gives another label."""
        return self._regime.tie if self._regime else None

    def _support(self, t: int, hunter: int) -> tuple[Ints, Floats]:
        problem = self.problem
        if checked_count("t", t, 0) > problem.horizon:
            raise ValueError(f"t runs from 0 to {problem.horizon}, got {t}")
        if checked_count(problem.agent_noun, hunter, 0) >= problem.n_agents:
            raise ValueError(f"{problem.agent_noun}s are 0 to {problem.n_agents - 1}, got {hunter}")
        if t == 0:
            return problem.starts[hunter : hunter + 1], np.ones(1)
        return self.state_marginal(t, hunter)

    def sparse_marginal(self, t: int, hunter: int) -> tuple[Ints, Floats]:
        """Return the positions that a hunter can reach at time ``t``, and their probabilities."""
        states, probabilities = self._support(t, hunter)
        return self.problem.to_positions(states), read_only(probabilities)

    def marginal(self, t: int, hunter: int) -> Floats:
        """Return where one hunter is at time ``t``: (rows, columns), or (state,) in general."""
        states, probabilities = self._support(t, hunter)
        dense = np.zeros(self.problem.state_shape)
        dense.ravel()[states] = probabilities
        return dense

    @cached_property
    def marginals(self) -> Floats:
        """Where everyone is: (T+1, M, rows, columns), or (T+1, M, state) in general."""
        problem = self.problem
        shape = (problem.horizon + 1, problem.n_agents, *problem.state_shape)
        advice = "use marginal(t, hunter) or sparse_marginal(t, hunter)"
        self.limits.check(8.0 * math.prod(shape), "the dense marginals", advice)
        return read_only(self._dense_marginals(shape))

    def _dense_marginals(self, shape: tuple[int, ...]) -> Floats:
        dense = np.empty(shape)
        for t, agent in np.ndindex(shape[:2]):
            dense[t, agent] = self.marginal(t, agent)
        return dense

    def sample(self, n: int, *, rng: Rng = None) -> Ints:
        """Draw trajectories from the policy: (n, T+1, M, 2) cells, or (n, T+1, M) states."""
        return self.policy.sample(n, rng=rng)

    def log_prob(self, paths: ArrayLike) -> Floats:
        """Return each trajectory's log-probability under the policy."""
        return self.policy.log_prob(paths)

    def value(self, t: int, positions: ArrayLike) -> Floats:
        """Return minus the optimal cost of the steps after ``t``, (batch,), from any positions.

        The reward at ``t`` is not in it, so ``value(0, starts)`` is ``-cost``. It is -inf where
        every way on enters a forbidden state.
        """
        raise ValueError(f"method {self.method!r} has no values; use method 'exact'")

    def q_values(self, t: int, positions: ArrayLike, moves: ArrayLike) -> Floats:
        """Return the reward on arrival plus the value there, (batch,), of moves (batch, agent).

        Given moves for the controlled agents alone, it is the mean over those of the others.
        """
        raise ValueError(f"method {self.method!r} has no values; use method 'exact'")

    def demonstrations(
        self,
        n: int,
        *,
        observation: str | None = None,
        grid: Sequence[int] | None = None,
        rng: Rng = None,
    ) -> Demonstrations:
        """Play ``n`` episodes of p*: observations, moves, their probabilities, rewards and values.

        In a stag hunt, ``observation`` and ``grid`` are as in ``StagHuntEnv``.
        """
        checked_problem(self.problem, "demonstrations", uncontrolled=True)
        if not (self.exact and isinstance(best := self.policy, Policy)):
            raise ValueError(f"method {self.method!r} does not give p*'s moves; use method 'exact'")
        return demonstrate(best, self.lam, self.value, n, observation, grid, rng)

    def most_probable_path(self) -> Ints:
        """Return a whole trajectory that p* gives the most probability: (T+1, M, 2) or (T+1, M)."""
        raise ValueError(f"method {self.method!r} has no most probable path; use method 'exact'")

    def summary(self) -> dict[str, Any]:
        fields = ["lam", "method", "exact", "log_z", "cost", "expected_reward", "control_cost"]
        if self.problem.reports_catches:
            fields += ["regime_tie", "regime", "regime_rule", "stag_probability"]
            fields += ["stag_probability_se"]
        fields += ["converged", "iterations", "residual"]
        values = {name: getattr(self, name) for name in fields}
        return values | {"catch_probabilities": self.catch_probabilities.tolist()}

    def _kind(self) -> str:
        if self.exact:
            return "exact"
        return "approximate, NOT CONVERGED" if self.converged is False else "approximate"

    def _title(self) -> str:
        return (
            f"{self.method} solution of {self.problem.name!r} at λ = {self.lam:g} ({self._kind()})"
        )

    def _rows(self) -> dict[str, str]:
        rows = {}
        for name in ("log_z", "cost", "expected_reward", "control_cost"):
            kind = self.log_z_kind if name == "log_z" else "estimate"
            if (value := getattr(self, name)) is not None:
                rows[name] = f"{value:.10g}" + ("" if self.exact else f" ({kind})")
        if self._regime is not None:
            rows["regime"] = regime_text(self.regime, self.regime_rule, self.regime_tie)
        if self.problem.reports_catches:
            error = f" ± {self.stag_probability_se:.2g}" if self.stag_probability_se else ""
            rows["stag_probability"] = f"{self.stag_probability:.6g}{error}"
        if self.iterations is not None:
            rows["iterations"] = f"{self.iterations} (residual {self.residual:.2g})"
        return rows

    def __repr__(self) -> str:
        name = "cost" if self.log_z is None else "log_z"
        return (
            f"Solution({self.problem.name!r}, lam={self.lam:g}, method={self.method!r}, "
            f"{name}={getattr(self, name):.10g}, {self._kind()})"
        )
