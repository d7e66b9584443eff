"""The methods that can be compared: their names, what they may spend, and their policies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from inference.support.arrays import checked_count
from inference.support.errors import unknown
from inference.support.limits import Limits
from klcontrol import Problem, StagHunt, TrajectoryDistribution, passive_policy
from klcontrol.solvers.solution import Options
from klcontrol.solvers.table import SOLVERS, compared_solvers
from policy_gradient import CONTROLS, Fit, train
from policy_gradient.features.base import checked_vision
from policy_gradient.features.thesis import GridFeatures, WindowFeatures
from policy_gradient.learners.table import LEARNERS

PolicyAndColumns: TypeAlias = tuple[TrajectoryDistribution, dict[str, Any]]

# Each learner's algorithm and control, by its standard name.
LEARNER_NAMES = {"-".join(key).removesuffix("-centralized"): key for key in LEARNERS}


@dataclass(frozen=True)
class Budget:
    """What a method may spend: the options of ``train``, then those of ``evaluate``.

    ``learning_rate`` is that of REINFORCE and CE, or None for each one's own. The natural
    learner's means something else.
    """

    iterations: int = 100
    rollouts: int = 2000
    learning_rate: float | None = None
    vision: int | tuple[int, int] = 2
    samples: int | None = None
    limits: Limits = field(default_factory=Limits)
    checkpoints: int = 1

    def __post_init__(self) -> None:
        checked_count("iterations", self.iterations)
        checked_count("rollouts", self.rollouts)
        checked_count("checkpoints", self.checkpoints)
        checked_vision(self.vision)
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
            learning_rate=None if method == "natural" else self.learning_rate,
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
    """Only a stag hunt has features for the learners, and a critical λ."""
    return isinstance(problem, StagHunt)


def default_methods(problem: Problem) -> list[str]:
    """Return what is compared unless the user says otherwise."""
    solvers = [name for name, solver in SOLVERS.items() if solver.compared_by_default]
    learners = [method for method, control in LEARNERS if control == "centralized"]
    return [*solvers, "passive", *(learners if is_stag_hunt(problem) else ())]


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


def policy_maker(method: str, budget: Budget) -> Callable[[Problem, float, int], PolicyAndColumns]:
    """Return a function of (problem, λ, seed) for the method's policy and own columns.

    A learner that keeps several policies adds them under "checkpoints", by the steps of the game
    that it had played. A solver is imported here, so that the function can be timed.
    """
    solve = SOLVERS[method].load() if method in SOLVERS else None

    def make(problem: Problem, lam: float, seed: int) -> PolicyAndColumns:
        if learner := LEARNER_NAMES.get(method):
            fit = budget.train(problem, lam, *learner, seed, None)
            kept = {n * problem.horizon: policy for n, policy in fit.checkpoints.items()}
            curve = {"checkpoints": kept} if budget.checkpoints > 1 else {}
            return fit.policy, {"train_rng": seed} | curve
        if solve is None:
            return passive_policy(problem), {}
        (solution,) = solve(problem, [lam], Options(budget.limits))
        columns = ("log_z", "log_z_kind", "converged", "iterations")
        return solution.policy, {name: getattr(solution, name) for name in columns}

    return make
