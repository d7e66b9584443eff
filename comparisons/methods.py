"""The methods that can be compared: their names, what they may spend, and their policies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from comparisons.grading.reference import BY_EXACT, BY_MONTE_CARLO, Given
from inference.support.arrays import checked_count
from inference.support.errors import unknown
from inference.support.limits import Limits
from klcontrol import Problem, StagHunt, TrajectoryDistribution, passive_policy
from klcontrol.solvers.solution import Options, Solution
from klcontrol.solvers.solving import treated_by
from klcontrol.solvers.table import SOLVERS, compared_solvers, is_exact
from policy_gradient import CONTROLS, Fit, train
from policy_gradient.features.base import checked_vision
from policy_gradient.features.thesis import GridFeatures, WindowFeatures
from policy_gradient.learners import z_learning
from policy_gradient.learners.table import LEARNERS, default_learners

PolicyAndColumns: TypeAlias = tuple[TrajectoryDistribution, dict[str, Any]]

# Each learner's algorithm and control, by its standard name.
LEARNER_NAMES = {"-".join(key).removesuffix("-centralized"): key for key in LEARNERS}


@dataclass(frozen=True)
class Budget:
    """What a method may spend: the options of ``train``, then those of ``evaluate``.

    ``learning_rate`` is that of REINFORCE and CE, or None for each one's own. The other
    learners' mean something else. ``train_horizon`` is that of ``training_game``.
    """

    iterations: int = 100
    rollouts: int = 2000
    learning_rate: float | None = None
    vision: int | tuple[int, int] = 2
    samples: int | None = None
    limits: Limits = field(default_factory=Limits)
    checkpoints: int = 1
    reference: Given = BY_EXACT
    train_horizon: int | None = None

    def __post_init__(self) -> None:
        checked_count("iterations", self.iterations)
        checked_count("rollouts", self.rollouts)
        checked_count("checkpoints", self.checkpoints)
        checked_vision(self.vision)
        if self.train_horizon is not None:
            checked_count("train_horizon", self.train_horizon)
        if self.learning_rate is not None and not 0 < self.learning_rate < float("inf"):
            raise ValueError(f"learning_rate must be positive and finite, got {self.learning_rate}")

    def train(
        self, game: Any, lam: float, method: str, control: str, rng: int, spread: float | None
    ) -> Fit:
        """Train a learner within this budget. ``spread`` is ``train``'s ``initial_spread``."""
        return train(
            game,
            lam,
            method=method,
            control=control,
            iterations=self.iterations,
            rollouts=self.rollouts,
            learning_rate=self.learning_rate if LEARNERS[method, control].shares_rate else None,
            vision=self.vision,
            initial_spread=spread,
            checkpoints=self.checkpoints,
            memory_limit=self.limits.memory_limit,
            rng=rng,
        )


def method_names() -> list[str]:
    """Return the standard name of every method."""
    return [*compared_solvers(), "passive", *LEARNER_NAMES]


def is_stag_hunt(problem: Problem) -> bool:
    """Only a stag hunt has the thesis's features, and a critical λ."""
    return isinstance(problem, StagHunt)


def default_methods(problem: Problem, exact: bool = True) -> list[str]:
    """Return what is compared unless the user says otherwise. Without ``exact``, p* is sampled."""
    solvers = [name for name, solver in SOLVERS.items() if solver.compared_by_default]
    solvers = [BY_MONTE_CARLO if is_exact(name) and not exact else name for name in solvers]
    learners = default_learners(_finite(problem, 1)) + default_learners(problem)
    methods = dict.fromkeys([*solvers, "passive", *learners])
    return [name for name in methods if not refusal(name, problem)]


def refusal(method: str, problem: Problem) -> str | None:
    """Say why a method cannot treat this kind of problem, at any size."""
    if learner := LEARNER_NAMES.get(method):
        return (
            reason := LEARNERS[learner].refusal(training_game(method, problem))
        ) and f"it {reason}"
    try:
        if method in SOLVERS:
            treated_by(method, problem)
    except ValueError as error:
        return str(error)
    return None


def training_game(method: str, problem: Problem, horizon: int | None = None) -> Problem:
    """Return what a learner trains on. One that ignores the time gets an endless hunt cut short."""
    learner = LEARNERS[LEARNER_NAMES[method]]
    cut = problem.endless and not learner.endless and not learner.features.timed
    return _finite(problem, horizon) if cut else problem


def _finite(problem: Problem, horizon: int | None) -> Problem:
    """An endless hunt with a horizon, by default one in which a hunter can cross the grid."""
    if isinstance(problem, StagHunt) and problem.endless:
        return problem.replace(horizon=horizon or sum(problem.shape))
    return problem


def checked_methods(names: Iterable[str], control: str = "centralized") -> list[str]:
    """Return the methods' standard names, each once. ``control`` is for learners that name none."""
    control = str(control).strip().lower()
    if control not in CONTROLS:
        raise ValueError(unknown("control", control, CONTROLS))
    methods, spelt = [], {"-".join(key): name for name, key in LEARNER_NAMES.items()}
    for name in names:
        method = name.strip().lower().replace("_", "-")
        method = spelt.get(f"{method}-{control}") or spelt.get(method, method)
        if method not in method_names():
            raise ValueError(unknown("method", name, method_names()))
        methods.append(method)
    return list(dict.fromkeys(methods))


def floor_class(method: str, vision: Any) -> str | None:
    """Return the narrowest class with a floor that holds a method's policies, if there is one."""
    if solver := compared_solvers().get(method):
        return solver.policy_class
    if not (learner := LEARNER_NAMES.get(method)):
        return None
    features = LEARNERS[learner].features
    if features is WindowFeatures and np.all(np.equal(vision, Budget.vision)):
        return "distributed"  # the thesis's features have the default vision
    if learner[1] == "distributed":
        return "independent"
    return "centralized" if features is GridFeatures else None


def policy_maker(
    method: str, budget: Budget, endless: bool = False
) -> Callable[[Problem, float, int], PolicyAndColumns]:
    """Return a function of (problem, λ, seed) for the method's policy and own columns.

    A learner that keeps several policies adds them under "checkpoints", by the steps of the game
    that it had played. A solver is imported here, so that the function can be timed.
    """
    solve = SOLVERS[method].load(endless) if method in SOLVERS else None

    def make(problem: Problem, lam: float, seed: int) -> PolicyAndColumns:
        if reason := refusal(method, problem):
            raise ValueError(f"{method} does not apply: {reason}")
        if learner := LEARNER_NAMES.get(method):
            game = training_game(method, problem, budget.train_horizon)
            fit = budget.train(game, lam, *learner, seed, None)
            steps = z_learning.STEPS if game.endless else game.horizon
            kept = {n * steps: policy for n, policy in fit.checkpoints.items()}
            curve = {"checkpoints": kept} if budget.checkpoints > 1 else {}
            return fit.policy, {"train_rng": seed} | curve
        if solve is None:
            return passive_policy(problem), {}
        return policy_and_columns(*solve(problem, [lam], Options(budget.limits, rng=seed)))

    return make


def policy_and_columns(solution: Solution) -> PolicyAndColumns:
    """Return a solution's policy, and what it says of log Z and of its convergence."""
    columns = ("log_z", "log_z_se", "log_z_kind", "converged", "iterations")
    return solution.policy, {name: getattr(solution, name) for name in columns}
