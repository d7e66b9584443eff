"""The solution of an endless problem."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from inference.support.arrays import Floats, Ints, Rng, read_only, weighted
from inference.support.errors import ZeroWeightError
from klcontrol.model.chance import value_of_moves
from klcontrol.model.horizons import AVERAGE, DISCOUNTED, EVERY_STEP, FIRST_EXIT, ended
from klcontrol.model.problem import NO_FEASIBLE_PATH, Problem
from klcontrol.solvers.solution import Options, Solution
from klcontrol.solvers.stationary.chains import Chain
from klcontrol.solvers.stationary.optimum import Optimum
from klcontrol.solvers.stationary.outcomes import NotConvergedError
from klcontrol.solvers.stationary.plan import StationaryPlan
from klcontrol.solvers.stationary.policy import StationaryPolicy
from klcontrol.solvers.stationary.steps import step_rewards, steps_in_batches

_NO_EXIT = (
    "no exit can be reached{surely}: from the start, no path that is allowed brings every agent to "
    "one of its exits"
)


class StationarySolution(Solution):
    """The optimum p* of an endless problem.

    ``cost`` and its parts are totals up to the exit, discounted totals, or those of one step in the
    long run, as ``problem.criterion`` says. The time ``t`` of a value or a move changes nothing.

    Attributes
    ----------
    log_z
        ``-cost / lam``, so on average its growth in a step. None with a discount or an
        uncontrolled agent, where there is no Z.
    cost_error
        A bound on the error of ``cost``.
    iterations, residual
        The steps that were taken, and how far V / λ is from its recursion in the worst state.
    plan
        The ``Plan`` that was followed.
    """

    method, exact, converged = "exact", True, True

    def __init__(self, policy: StationaryPolicy) -> None:
        problem, found = policy.problem, policy.optimum.found
        if policy.start_value == -math.inf:
            surely = " for certain" if problem.uncontrolled else ""
            exits = problem.criterion == FIRST_EXIT
            raise ZeroWeightError(_NO_EXIT.format(surely=surely) if exits else NO_FEASIBLE_PATH)
        super().__init__(problem, policy.lam, policy.start_value, policy.limits)
        self._policy, self.plan = policy, policy.plan
        self.cost_error, self.residual = float(self.lam * found.error), float(found.residual)
        self.iterations = found.iterations
        self._followed: tuple[Chain, int, Floats] | None = None

    @property
    def policy(self) -> StationaryPolicy:
        return self._policy

    def value(self, t: int, positions: ArrayLike) -> Floats:
        """Return minus the optimal cost of the steps to come, (batch,), from any positions.

        On average only differences have a meaning, and the start is given ``-cost``. A state whose
        long run is worse than the start's has -inf, and one whose long run is better +inf.
        """
        states, batch = self._policy.query(t, positions)
        return self.lam * self._policy.values(states).reshape(batch)[()]

    def q_values(self, t: int, positions: ArrayLike, moves: ArrayLike) -> Floats:
        """Return the reward on arrival plus the discounted value there, (batch,)."""
        problem, (states, batch) = self.problem, self._policy.query(t, positions)

        def worth(before: Ints, arrivals: Ints) -> Floats:
            found = problem.step_rewards(EVERY_STEP, arrivals, before)
            allowed = found > -np.inf
            ahead = (problem.discount or 1.0) * self._policy.values(arrivals[allowed])
            found[allowed] += self.lam * ahead
            return found

        return value_of_moves(problem, states, moves, batch, worth).reshape(batch)[()]

    def sample(self, n: int, steps: int | None = None, *, rng: Rng = None) -> Ints:
        """Draw trajectories: by default until all have exited, or see ``policy.sample``."""
        return self._policy.sample(n, steps, rng=rng)

    def _start_in(self, optimum: Optimum) -> int:
        start = optimum.space.numbers(self.problem.starts[None])[0]
        return int(np.searchsorted(optimum.numbers, start))

    @cached_property
    def _visits(self) -> tuple[Ints, Floats]:
        """The joint states that p* visits, and ``Chain.visits`` of them."""
        optimum = self._policy.optimum
        try:
            visits = optimum.chain().visits(self._start_in(optimum))
        except NotConvergedError:
            if not (eliminated := self.plan.eliminated(self.lam)):
                raise
            optimum, visits = eliminated, eliminated.chain().visits(self._start_in(eliminated))
        if not np.isfinite(visits).all():
            raise NotConvergedError("the expected steps to an exit are past the range of doubles")
        return optimum.space.states(optimum.numbers[visits > 0]), visits[visits > 0]

    def visited(self, over: bool) -> tuple[Ints, Floats]:
        """The ended joint states, or the others, with Σ γ^t P(x_t) or their long-run shares."""
        states, visits = self._visits
        rows = ended(self.problem.exits, states) == over
        return states[rows], visits[rows]

    @cached_property
    def _parts(self) -> tuple[float, float]:
        """The expected reward and the control cost, over the states in which steps are taken."""
        problem, policy, (states, visits) = self.problem, self._policy, self.visited(over=False)
        if (
            self.plan.space.edges > 1e7
            and problem.criterion == AVERAGE
            and not problem.payoffs.on_moves
        ):
            # In the long run steps arrive where they leave, which spares listing them.
            reward = float(visits @ problem.step_rewards(EVERY_STEP, states, states))
            return reward, (reward + self.cost) / self.lam
        matter = visits > 1e-30 * visits.sum()
        states, visits, reward, control = states[matter], visits[matter], 0.0, 0.0
        for rows, steps in steps_in_batches(problem, states):
            logs = policy.log_chances(policy.optimum, states[rows], steps)
            flow = visits[rows][steps.row] * np.exp(logs)
            reward += weighted(flow, step_rewards(problem, states[rows], steps)).sum()
            control += weighted(flow, logs - steps.log_passive - steps.log_chance).sum()
        return float(reward), float(control)

    @property
    def expected_reward(self) -> float:
        return self._parts[0]

    @property
    def control_cost(self) -> float:
        """KL(p‖q), in nats: in total, discounted, or of one step."""
        return max(0.0, self._parts[1])

    def joint_occupancy(self) -> tuple[Ints, Floats]:
        """Return the joint positions that steps are taken from, and the ``occupancy`` of each."""
        states, visits = self.visited(over=False)
        return self.problem.to_positions(states), visits * (1 - (self.problem.discount or 0.0))

    def _by_agent(self, states: Ints, weights: Floats) -> Floats:
        shape = self.problem.state_shape
        sums = [np.bincount(own, weights, math.prod(shape)) for own in states.T]
        return read_only(np.array(sums, np.float64).reshape(-1, *shape))

    @cached_property
    def occupancy(self) -> Floats:
        """Where each agent is when a step is taken: (M, rows, columns), or (M, state) in general.

        Up to an exit it is the expected number of steps, under a discount (1 − γ) Σ γ^t P(x_t) from
        t = 0, and on average the stationary distribution.
        """
        states, visits = self.visited(over=False)
        return self._by_agent(states, visits * (1 - (self.problem.discount or 0.0)))

    def _needs_exit(self, what: str) -> None:
        if self.problem.criterion != FIRST_EXIT:
            raise ValueError(f"{what} is defined for a problem with exits and without a discount")

    @property
    def expected_steps(self) -> float:
        """The mean length of an episode, up to its exit."""
        self._needs_exit("expected_steps")
        return float(self.visited(over=False)[1].sum())

    @cached_property
    def exit_probabilities(self) -> Floats:
        """Where each agent is when the episode ends, (M, state)."""
        self._needs_exit("exit_probabilities")
        return self._by_agent(*self.visited(over=True))

    @cached_property
    def _catches(self) -> Floats:
        """The chance of each quorum, and then of any."""
        states, visits = self.visited(over=self.problem.criterion == FIRST_EXIT)
        met = self.problem.payoffs.met(states)
        return np.append(visits @ met, visits @ met.any(axis=1)) / (visits.sum() or 1.0)

    @property
    def catch_probabilities(self) -> Floats:
        """Each quorum's chance to be met at the exit, or else its share of the ``occupancy``."""
        return self._catches[:-1] if len(self.problem.payoffs.quorums.state) else np.empty(0)

    def _catch_chance(self) -> tuple[float, float]:
        return float(self._catches[-1]), 0.0

    def state_marginal(self, t: int, agent: int) -> tuple[Ints, Floats]:
        optimum = self._policy.optimum
        if not self._followed or self._followed[1] > t:
            start = np.arange(len(optimum.numbers)) == self._start_in(optimum)
            self._followed = optimum.chain(), 0, 1.0 * start
        chain, now, chances = self._followed
        for _ in range(now, t):
            chances = chain.push(chances) + chances * chain.ended
        self._followed = chain, t, chances
        own = np.bincount(optimum.space.states(optimum.numbers)[:, agent], chances)
        return np.flatnonzero(own), own[own > 0].astype(np.float64)

    @cached_property
    def marginals(self) -> Floats:
        """Refused, since the times have no end."""
        raise ValueError("marginals need a horizon; use occupancy, or marginal(t, agent)")

    def most_probable_path(self) -> Ints:
        """Return the episode up to an exit that p* gives the most probability."""
        self._needs_exit("most_probable_path")
        graph, space = self.plan.graph, self.plan.space
        values = self._policy.optimum.at(space.states(graph.numbers))
        chances = graph.backup(values, self.lam).chances.clip(1e-300, 1 - 1e-16)
        costs = csr_array((-np.log(chances), graph.target, graph.start), shape=(graph.n, graph.n))
        start = np.searchsorted(graph.numbers, space.numbers(space.starts)[0])
        distances, before = dijkstra(costs, indices=start, return_predecessors=True)
        path = [np.where(graph.ended, distances, np.inf).argmin()]
        while path[-1] != start:
            path.append(before[path[-1]])
        return self.problem.to_positions(space.states(graph.numbers[path[::-1]]))

    def summary(self) -> dict[str, Any]:
        fields = super().summary() | {"criterion": self.problem.criterion}
        if self.problem.criterion == FIRST_EXIT:
            fields["expected_steps"] = self.expected_steps
        return fields | {"cost_error": self.cost_error}

    def _kind(self) -> str:
        named = {AVERAGE: "average of a step", DISCOUNTED: f"discount {self.problem.discount}"}
        return f"exact, {named.get(self.problem.criterion, FIRST_EXIT)}"

    def _rows(self) -> dict[str, str]:
        names = [
            "log_z",
            "cost",
            "expected_reward",
            "control_cost",
            "expected_steps",
            "stag_probability",
        ]
        fields = self.summary()
        rows = {name: f"{fields[name]:.10g}" for name in names if fields.get(name) is not None}
        return rows | {"cost_error": f"at most {self.cost_error:.2g}"}

    def __repr__(self) -> str:
        return (
            f"Solution({self.problem.name!r}, lam={self.lam:g}, method={self.method!r}, "
            f"cost={self.cost:.10g}, {self._kind()})"
        )


def solve_endless(problem: Problem, lams: Sequence[float], options: Options) -> list[Solution]:
    """Solve at each λ, on one plan."""
    plan = StationaryPlan(problem, options.limits)
    return [StationarySolution(StationaryPolicy(plan, lam)) for lam in lams]
