"""The methods that can be compared: their names, what they may spend, and their policies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeAlias

from inference.support.arrays import checked_count
from inference.support.errors import unknown
from inference.support.limits import Limits
from klcontrol import Problem, StagHunt, TrajectoryDistribution, passive_policy
from klcontrol.solvers.solution import Options
from klcontrol.solvers.table import SOLVERS, compared_solvers
from policy_gradient import CONTROLS, train
from policy_gradient.features.base import checked_vision
from policy_gradient.learners.table import LEARNERS

PolicyAndColumns: TypeAlias = tuple[TrajectoryDistribution, dict[str, Any]]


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

    def __post_init__(self) -> None:
        checked_count("iterations", self.iterations)
        checked_count("rollouts", self.rollouts)
        checked_vision(self.vision)
        if self.learning_rate is not None and not 0 < self.learning_rate < float("inf"):
            raise ValueError(f"learning_rate must be positive and finite, got {self.learning_rate}")


@cache
def _learners() -> dict[str, tuple[str, str]]:
    """Each learner's algorithm and control, by its standard name."""
    return {"-".join(key).removesuffix("-centralized"): key for key in LEARNERS}


def method_names() -> list[str]:
    """Return the standard name of every method."""
    return [*compared_solvers(), "passive", *_learners()]


def has_learners(problem: Problem) -> bool:
    """Whether the learners have features for this kind of problem."""
    return isinstance(problem, StagHunt)


def default_methods(problem: Problem) -> list[str]:
    """Return what is compared unless the user says otherwise."""
    solvers = [name for name, solver in SOLVERS.items() if solver.compared_by_default]
    learners = [method for method, control in LEARNERS if control == "centralized"]
    return [*solvers, "passive", *(learners if has_learners(problem) else ())]


def checked_methods(names: Iterable[str], control: str = "centralized") -> list[str]:
    """Return the methods' standard names, each once. ``control`` is for learners that name none."""
    control = str(control).strip().lower()
    if control not in CONTROLS:
        raise ValueError(unknown("control", control, CONTROLS))
    methods, spelt = [], {"-".join(key): name for name, key in _learners().items()}
    for name in names:
        method = name.strip().lower().replace("_", "-")
        method = spelt.get(f"{method}-{control}") or spelt.get(method, method)
        if method not in method_names():
            raise ValueError(unknown("method", name, method_names()))
        methods.append(method)
    return list(dict.fromkeys(methods))


def learner_of(method: str) -> tuple[str, str] | None:
    """Return a learning method's algorithm and control, or None for any other method."""
    return _learners().get(method)


def policy_maker(method: str) -> Callable[[Problem, float, int, Budget], PolicyAndColumns]:
    """Return a function of (problem, λ, seed, budget) for the method's policy and own columns.

    A solver is imported here, so that the function can be timed.
    """
    if learner := learner_of(method):
        return partial(_trained, *learner)
    if method == "passive":
        return lambda problem, *_: (passive_policy(problem), {})
    return partial(_solved, SOLVERS[method].load())


def _trained(
    method: str, control: str, game: Any, lam: float, seed: int, budget: Budget
) -> PolicyAndColumns:
    fit = train(
        game,
        lam,
        method=method,
        control=control,
        iterations=budget.iterations,
        rollouts=budget.rollouts,
        learning_rate=None if method == "natural" else budget.learning_rate,
        vision=budget.vision,
        memory_limit=budget.limits.memory_limit,
        rng=seed,
    )
    return fit.policy, {"train_rng": seed}


def _solved(solve: Any, problem: Problem, lam: float, _: int, budget: Budget) -> PolicyAndColumns:
    (solution,) = solve(problem, [lam], Options(budget.limits))
    columns = ("log_z", "log_z_kind", "converged", "iterations")
    return solution.policy, {name: getattr(solution, name) for name in columns}
