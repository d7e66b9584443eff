"""Approximate solutions by loopy belief propagation, plain and coordinated."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from inference.approximate.propagation import Propagation, Settings
from inference.support.arrays import Bools, Floats, read_only
from inference.support.errors import ZeroWeightError
from klcontrol.model.problem import NO_FEASIBLE_PATH, Problem
from klcontrol.model.reach import explore
from klcontrol.policies.chains import ChainPolicy
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.solvers.bp.coordinated import CoordinatedPolicy
from klcontrol.solvers.bp.schedule import Schedule, propagate
from klcontrol.solvers.exact.catches import chain_catch_chance, share_with_error
from klcontrol.solvers.graph_solution import GraphSolution
from klcontrol.solvers.solution import Options


class BeliefSolution(GraphSolution):
    """What BP believes: the Bethe log Z, and approximate marginals."""

    exact, log_z_kind = False, "Bethe estimate"
    _bp: Propagation

    def __init__(
        self, schedule: Schedule, lam: float, settings: Settings, warm: "BeliefSolution | None"
    ) -> None:
        self.encoding = encoding = schedule.encoding
        self._schedule, self._settings = schedule, settings
        self._bp, outcome = propagate(schedule, lam, settings, warm._bp.messages if warm else None)
        self.converged, self.iterations, self.residual = outcome
        log_z, of_variables, _ = self._bp.marginals()
        if log_z == -math.inf:
            raise ZeroWeightError(NO_FEASIBLE_PATH)
        self._nodes = read_only(np.exp(of_variables[: len(encoding.reach.state)]))
        super().__init__(encoding.problem, lam, log_z, encoding.reach.limits)

    @property
    def node_probabilities(self) -> Floats:
        return self._nodes

    @cached_property
    def weight_probabilities(self) -> Floats:
        return read_only(np.exp(self._bp.marginals()[2]))


class ChainSolution(BeliefSolution):
    """Each agent follows its pair beliefs b(x_{t+1} | x_t), independently of the others."""

    method = "bp"

    @cached_property
    def policy(self) -> ChainPolicy:
        everyone = range(self.problem.n_agents)
        return ChainPolicy(self.encoding.reach, self._schedule.log_steps(self._bp, everyone))

    @cached_property
    def catch_probabilities(self) -> Floats:
        chances = self.policy.weight_probabilities(self.encoding)[0]
        return read_only(self.encoding.catch_probabilities(chances))

    def _catch_chance(self) -> tuple[float, float]:
        return chain_catch_chance(self.policy, self.problem)


class CoordinatedSolution(BeliefSolution):
    """Agents draw their paths in turn. Its chances of a catch are sampled, with a fixed seed."""

    method = "bp-coordinated"

    def __init__(
        self, schedule: Schedule, lam: float, settings: Settings, warm: BeliefSolution | None
    ) -> None:
        super().__init__(schedule, lam, settings, warm)
        self._policy = CoordinatedPolicy(schedule, self._bp, settings)

    @property
    def policy(self) -> TrajectoryDistribution:
        return self._policy

    @cached_property
    def _sampled_catches(self) -> Bools:
        policy, payoffs = self._policy, self.problem.payoffs
        ends = policy.sample_states(policy.affordable_samples, np.random.default_rng(0))[:, -1]
        return payoffs.final_catches(ends)

    @cached_property
    def catch_probabilities(self) -> Floats:
        return read_only(np.asarray(self._sampled_catches.mean(axis=0)))

    def _catch_chance(self) -> tuple[float, float]:
        caught = self._sampled_catches.any(axis=1)
        return share_with_error(int(caught.sum()), caught.size)


def _solve(
    kind: type[BeliefSolution], problem: Problem, lams: Sequence[float], options: Options
) -> list[BeliefSolution]:
    schedule = Schedule(explore(problem, options.limits))
    rounds = options.max_iterations or schedule.affordable_rounds
    settings, found = Settings(options.damping, rounds, options.tolerance), list[BeliefSolution]()
    for lam in lams:
        found.append(
            kind(schedule, lam, settings, found[-1] if options.warm_start and found else None)
        )
    return found


solve_by_bp = partial(_solve, ChainSolution)
solve_by_coordinated_bp = partial(_solve, CoordinatedSolution)
