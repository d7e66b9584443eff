"""What ``solve(method="monte-carlo")`` returns."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, log_of, read_only
from klcontrol.encoding.builder import Encoding
from klcontrol.model.problem import Regime
from klcontrol.policies.chains import ChainPolicy
from klcontrol.solvers.exact.catches import chain_catch_chance, share_with_error
from klcontrol.solvers.monte_carlo.annealing import RUNS
from klcontrol.solvers.monte_carlo.distribution import SampledOptimum
from klcontrol.solvers.monte_carlo.estimates import jackknife
from klcontrol.solvers.solution import Solution


class MonteCarloSolution(Solution):
    """An estimate of p*, from independent runs. ±1.96 standard errors is a 95% interval.

    Attributes
    ----------
    log_z_se, expected_reward_se, stag_probability_se
        Standard errors. They are 0 where no agents are tied, since all is then exact.
    converged, doubt
        Whether the precision was reached and every check passed; if not, what is in doubt.
    """

    method, exact, log_z_kind = "monte-carlo", False, "Monte Carlo estimate"
    log_z_se: float

    def __init__(self, policy: SampledOptimum, log_z_se: float, doubt: str | None) -> None:
        super().__init__(policy.problem, policy.lam, policy.estimate.log_z, policy.limits)
        self._policy, self.log_z_se = policy, log_z_se
        self.doubt, self.converged = doubt, doubt is None

    @property
    def policy(self) -> SampledOptimum:
        return self._policy

    @property
    def expected_reward(self) -> float:
        return self._policy.estimate.mean(self._policy.estimate.rewards)[0]

    @property
    def expected_reward_se(self) -> float:
        estimate = self._policy.estimate
        unseen = self._policy.setting.largest / (RUNS * estimate.size)
        return math.hypot(jackknife(estimate.mean(estimate.rewards)[1]), unseen)

    def _edge_probabilities(self) -> Floats:
        return self._policy.setting.network.flows(1 / self.lam, *self._policy.pool)

    @cached_property
    def _node_probabilities(self) -> Floats:
        reach = self._policy.setting.network.reach
        chances = np.bincount(reach.target, self._edge_probabilities(), len(reach.state))
        return read_only(chances.astype(float))

    def state_marginal(self, t: int, agent: int) -> tuple[Ints, Floats]:
        reach = self._policy.setting.network.reach
        return reach.state[reach.nodes(agent, t)], self._node_probabilities[reach.nodes(agent, t)]

    def _dense_marginals(self, shape: tuple[int, ...]) -> Floats:
        return self._policy.setting.network.reach.spread(self._node_probabilities)

    @cached_property
    def _catches(self) -> tuple[Floats, Floats]:
        """By run: how often each quorum is met at the horizon, and how often any is."""
        network, estimate = self._policy.setting.network, self._policy.estimate
        particles, rng = self._policy.pool[0], np.random.default_rng(0)
        ends = network.paths(1 / self.lam, particles, rng)[:, -1]
        caught: Bools = self.problem.payoffs.final_catches(ends)
        by_run = np.zeros((*estimate.particles.shape[:2], caught.shape[1]), np.bool_)
        by_run[estimate.shares > 0] = np.split(caught, np.count_nonzero(estimate.shares))
        return by_run.mean(axis=1), by_run.any(axis=2).mean(axis=1)

    @cached_property
    def catch_probabilities(self) -> Floats:
        return read_only(np.minimum(self._policy.estimate.shares @ self._catches[0], 1.0))

    def _catch_chance(self) -> tuple[float, float]:
        estimate = self._policy.estimate
        chance, left_out = estimate.mean(self._catches[1])
        trials = math.ceil(estimate.effective_runs * estimate.particles.shape[1])
        least = share_with_error(round(chance * trials), trials)[1]
        return min(chance, 1.0), max(jackknife(left_out), least)

    def summary(self) -> dict[str, Any]:
        names = ("log_z_se", "expected_reward_se", "doubt")
        return super().summary() | {name: getattr(self, name) for name in names}

    def _rows(self) -> dict[str, str]:
        estimate, rows = self._policy.estimate, super()._rows()
        left_out = estimate.mean(estimate.rewards)[1] / self.lam - estimate.log_z_left_out
        errors = {"log_z": self.log_z_se, "cost": self.lam * self.log_z_se}
        errors |= {"expected_reward": self.expected_reward_se, "control_cost": jackknife(left_out)}
        for name, error in errors.items():
            rows[name] = f"{_with_error(getattr(self, name), error)} ({self.log_z_kind})"
        return rows | ({"doubt": self.doubt} if self.doubt else {})

    def __repr__(self) -> str:
        return (
            f"Solution({self.problem.name!r}, lam={self.lam:g}, method={self.method!r}, "
            f"log_z={_with_error(self.log_z, self.log_z_se)}, {self._kind()})"
        )


class UntiedSolution(MonteCarloSolution):
    """Nothing ties the agents, so each follows a chain of its own, and nothing is sampled."""

    log_z_kind = "exact: no agents are tied"

    @property
    def expected_reward_se(self) -> float:
        return 0.0

    def _kind(self) -> str:
        return "exact"

    def _chains(self) -> ChainPolicy:
        return ChainPolicy(self._policy.setting.network.reach, log_of(self._edge_probabilities()))

    @cached_property
    def catch_probabilities(self) -> Floats:
        encoding = Encoding((chains := self._chains()).reach)
        return read_only(encoding.catch_probabilities(chains.weight_probabilities(encoding)[0]))

    def _catch_chance(self) -> tuple[float, float]:
        return chain_catch_chance(self._chains(), self.problem)

    @cached_property
    def _regime(self) -> Regime | None:
        return self.problem.regime(self._chains())

    @property
    def _label(self) -> Regime | None:
        return self._regime


def _with_error(value: float, error: float) -> str:
    """Write a value to the second digit of its error."""
    if error < 1e-10 * abs(value) or not error:
        return f"{value:.10g}"
    digits = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{digits}f} ± {error:.{digits}f}"
