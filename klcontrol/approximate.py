"""Approximate solutions by loopy belief propagation, plain and coordinated."""

import math
from functools import cached_property

import numpy as np

from inference.arrays import Bools, Floats, read_only
from inference.errors import ZeroWeightError
from inference.propagation import Propagation
from klcontrol.beliefs import Schedule, Settings, propagate
from klcontrol.catches import chain_catch_chance, share_with_error
from klcontrol.chains import ChainPolicy
from klcontrol.coordinated import CoordinatedPolicy
from klcontrol.optimal import NO_FEASIBLE_PATH
from klcontrol.policy import TrajectoryDistribution
from klcontrol.solution import Solution
from klcontrol.stag_hunt import StagHunt


class BeliefSolution(Solution):
    """What BP believes: the Bethe log Z, and approximate marginals."""

    exact = False
    _bp: Propagation

    def __init__(
        self, schedule: Schedule, lam: float, settings: Settings, warm: "BeliefSolution | None"
    ) -> None:
        encoding = schedule.encoding
        self._schedule, self._settings = schedule, settings
        self._bp, outcome = propagate(schedule, lam, settings, warm._bp.messages if warm else None)
        self.converged, self.iterations, self.residual = outcome
        log_z, of_variables, _ = self._bp.marginals()
        if log_z == -math.inf:
            raise ZeroWeightError(NO_FEASIBLE_PATH)
        self._nodes = read_only(np.exp(of_variables[: len(encoding.reach.state)]))
        super().__init__(encoding, lam, log_z)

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

    def _catch_chance(self, game: StagHunt) -> tuple[float, float]:
        return chain_catch_chance(self.policy, game)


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

    def _catch_chance(self, game: StagHunt) -> tuple[float, float]:
        caught = self._sampled_catches.any(axis=1)
        return share_with_error(int(caught.sum()), caught.size)
