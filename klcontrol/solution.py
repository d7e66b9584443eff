"""What ``solve`` returns, whichever the method."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from inference.arrays import Floats, Ints, Rng, checked_count, read_only
from inference.display import Summarised
from klcontrol.encoding import Encoding
from klcontrol.policy import TrajectoryDistribution
from klcontrol.regime import Regime, find_regime, regime_text
from klcontrol.stag_hunt import StagHunt


class Solution(Summarised, ABC):
    """A controlled process at one λ. All but ``log_z`` is computed on first use.

    Attributes
    ----------
    exact
        False for BP, whose ``log_z``, ``cost`` and its parts are Bethe estimates. What its policy
        really costs comes from ``comparisons.evaluate``.
    converged, iterations, residual
        How BP ended; None for exact methods.
    stag_probability_se
        Nonzero only where ``stag_probability`` had to be sampled.
    """

    method: str
    exact: bool
    converged: bool | None = None
    iterations: int | None = None
    residual: float | None = None

    def __init__(self, encoding: Encoding, lam: float, log_z: float) -> None:
        self.problem, self.lam, self.log_z = encoding.problem, lam, log_z
        self.encoding = encoding

    @property
    @abstractmethod
    def policy(self) -> TrajectoryDistribution:
        """The control law."""

    @property
    @abstractmethod
    def node_probabilities(self) -> Floats:
        """The marginals, as stored: one for each node of ``encoding.reach``."""

    @property
    @abstractmethod
    def weight_probabilities(self) -> Floats:
        """The marginal of each weight of ``encoding``; first come the edges, or pair marginals."""

    @abstractmethod
    def _catch_chance(self, game: StagHunt) -> tuple[float, float]:
        """The chance that some stag is caught at T, and its standard error."""

    @property
    def cost(self) -> float:
        """-λ log Z, which is ``lam * control_cost - expected_reward``."""
        return 0.0 - self.lam * self.log_z

    @cached_property
    def expected_reward(self) -> float:
        return float((self.weight_probabilities * self.encoding.reward).sum())

    @property
    def control_cost(self) -> float:
        """KL(p‖q), in nats."""
        return max(0.0, self.expected_reward / self.lam - self.log_z)

    @cached_property
    def catch_probabilities(self) -> Floats:
        """Each stag's chance to be caught at T; in a general problem, each quorum's to be met."""
        return read_only(self.encoding.catch_probabilities(self.weight_probabilities))

    @cached_property
    def _stag_probability(self) -> tuple[float | None, float | None]:
        return (
            self._catch_chance(self.problem) if isinstance(self.problem, StagHunt) else (None, None)
        )

    @property
    def stag_probability(self) -> float | None:
        """The chance that the policy catches some stag at T; None outside the stag hunt."""
        return self._stag_probability[0]

    @property
    def stag_probability_se(self) -> float | None:
        return self._stag_probability[1]

    @cached_property
    def _regime(self) -> Regime | None:
        return find_regime(self.policy) if isinstance(self.problem, StagHunt) else None

    @cached_property
    def _label(self) -> Regime | None:
        """The regime without the search through ties, which can take several times as long."""
        if "_regime" in self.__dict__ or not isinstance(self.problem, StagHunt):
            return self._regime
        return find_regime(self.policy, ties=False)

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
        problem, reach = self.problem, self.encoding.reach
        if checked_count("t", t, 0) > problem.horizon:
            raise ValueError(f"t runs from 0 to {problem.horizon}, got {t}")
        if checked_count(problem.agent_noun, hunter, 0) >= problem.n_agents:
            raise ValueError(f"{problem.agent_noun}s are 0 to {problem.n_agents - 1}, got {hunter}")
        if t == 0:
            return problem.starts[hunter : hunter + 1], np.ones(1)
        nodes = reach.nodes(hunter, t)
        return reach.state[nodes], self.node_probabilities[nodes]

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
        return self.encoding.reach.spread(self.node_probabilities)

    def sample(self, n: int, *, rng: Rng = None) -> Ints:
        """Draw trajectories from the policy: (n, T+1, M, 2) cells, or (n, T+1, M) states."""
        return self.policy.sample(n, rng=rng)

    def log_prob(self, paths: ArrayLike) -> Floats:
        """Return each trajectory's log-probability under the policy."""
        return self.policy.log_prob(paths)

    def most_probable_path(self) -> Ints:
        """Return a whole trajectory that p* gives the most probability: (T+1, M, 2) or (T+1, M)."""
        raise ValueError(f"method {self.method!r} has no most probable path; use method 'exact'")

    def summary(self) -> dict[str, Any]:
        fields = ["lam", "method", "exact", "log_z", "cost", "expected_reward", "control_cost"]
        if isinstance(self.problem, StagHunt):
            fields += ["regime_tie", "regime", "regime_rule", "stag_probability"]
            fields += ["stag_probability_se"]
        fields += ["converged", "iterations", "residual"]
        values = {name: getattr(self, name) for name in fields}
        return values | {"catch_probabilities": self.catch_probabilities.tolist()}

    def _kind(self) -> str:
        if self.exact:
            return "exact"
        return "approximate" if self.converged else "approximate, NOT CONVERGED"

    def _title(self) -> str:
        return (
            f"{self.method} solution of {self.problem.name!r} at λ = {self.lam:g} ({self._kind()})"
        )

    def _rows(self) -> dict[str, str]:
        about = "" if self.exact else " (Bethe estimate)"
        numbers = ("log_z", "cost", "expected_reward", "control_cost")
        rows = {name: f"{getattr(self, name):.10g}{about}" for name in numbers}
        if self._regime is not None:
            error = f" ± {self.stag_probability_se:.2g}" if self.stag_probability_se else ""
            rows["regime"] = regime_text(self.regime, self.regime_rule, self.regime_tie)
            rows["stag_probability"] = f"{self.stag_probability:.6g}{error}"
        if not self.exact:
            rows["iterations"] = f"{self.iterations} (residual {self.residual:.2g})"
        return rows

    def __repr__(self) -> str:
        return (
            f"Solution({self.problem.name!r}, lam={self.lam:g}, method={self.method!r}, "
            f"log_z={self.log_z:.10g}, {self._kind()})"
        )
