"""The methods that can be compared, and one method's run: get its policy, time it, score it."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from comparisons.grading.reference import Reference, reference_for
from comparisons.grading.scoring import evaluate
from comparisons.sweep import stopwatch, task_seed
from comparisons.sweep.failures import reason_of
from inference.support.arrays import checked_count
from inference.support.errors import TooLargeError, unknown
from inference.support.limits import Limits
from klcontrol import Problem, StagHunt, passive_policy, solve
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.stag_hunt.regimes import find_regime
from policy_gradient import CONTROLS, train
from policy_gradient import METHODS as LEARNERS
from policy_gradient.features.thesis import checked_vision

SOLVERS = ("exact", "bp", "bp-coordinated")
METHODS = (*SOLVERS, "passive", *LEARNERS, *(f"{name}-distributed" for name in LEARNERS))
DEFAULT_METHODS = ("exact", "bp", "passive", *LEARNERS)
_HUNTER_PATHS_DRAWN = 40
_worker = threading.local()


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
    memory_limit: float | str | None = None
    work_limit: float | None = None

    def __post_init__(self) -> None:
        checked_count("iterations", self.iterations)
        checked_count("rollouts", self.rollouts)
        checked_vision(self.vision)
        Limits(self.memory_limit, self.work_limit)
        if self.learning_rate is not None and not 0 < self.learning_rate < float("inf"):
            raise ValueError(f"learning_rate must be positive and finite, got {self.learning_rate}")

    @property
    def limits(self) -> dict[str, Any]:
        """The limits on an exact solution, as keyword arguments."""
        return {"memory_limit": self.memory_limit, "work_limit": self.work_limit}


def checked_methods(names: Iterable[str], control: str = "centralized") -> list[str]:
    """Return the methods' standard names, each once. ``control`` is for learners that name none."""
    control = str(control).strip().lower()
    if control not in CONTROLS:
        raise ValueError(unknown("control", control, CONTROLS))
    methods = []
    for name in names:
        method = name.strip().lower().replace("_", "-")
        if method in LEARNERS:
            method = f"{method}-{control}"
        if (learner := method.removesuffix("-centralized")) in LEARNERS:
            method = learner
        if method not in METHODS:
            raise ValueError(unknown("method", name, METHODS))
        methods.append(method)
    return list(dict.fromkeys(methods))


def learner_of(method: str) -> tuple[str, str] | None:
    """Return a learning method's algorithm and control, or None for any other method."""
    algorithm = method.removesuffix("-distributed")
    return (algorithm, CONTROLS[algorithm != method]) if algorithm in LEARNERS else None


def task_reference(problem: Problem, lam: float, limits: Limits) -> Reference:
    """Return p* for a task. Tasks come λ by λ, but one at a time, so each worker holds its last."""
    held: Reference | None = vars(_worker).pop("reference", None)
    if held and (held.problem, held.limits) != (problem, limits):
        held = None
    if held and held.refusal and limits.memory > held.limits.memory:
        held = None  # it may fit by now
    reference = _worker.reference = held.at(lam) if held else reference_for(problem, lam, limits)
    return reference


def run_method(
    problem: Problem, lam: float, method: str, seed: int, budget: Budget, *, pictured: bool = False
) -> dict[str, Any]:
    """Return a method's row of results, or ``{"left_out": reason}`` if it cannot fit the problem.

    The row has the score's fields and ``seconds``, the time taken to get the policy. A solver adds
    what it says of log Z and of its convergence, a learner the ``rng`` that trains it again.
    """
    if learner_of(method) and not isinstance(problem, StagHunt):
        return {"left_out": "the learners' features are made for a StagHunt"}
    try:
        with stopwatch() as seconds:
            policy, facts = policy_of(problem, lam, method, seed, budget)
        row = score_row(policy, problem, lam, seed, budget, pictured=pictured)
    except TooLargeError as error:
        return {"left_out": str(error)}
    return row | {"seconds": seconds()} | facts


def policy_of(
    problem: Problem, lam: float, method: str, seed: int, budget: Budget
) -> tuple[TrajectoryDistribution, dict[str, Any]]:
    """Return a method's policy, and what the method says of it."""
    if (learner := learner_of(method)) and isinstance(problem, StagHunt):
        fit = train(
            problem,
            lam,
            method=learner[0],
            control=learner[1],
            iterations=budget.iterations,
            rollouts=budget.rollouts,
            learning_rate=None if learner[0] == "natural" else budget.learning_rate,
            vision=budget.vision,
            memory_limit=budget.memory_limit,
            rng=seed,
        )
        return fit.policy, {"train_rng": seed}
    if method == "passive":
        return passive_policy(problem), {}
    solution = solve(problem, lam, method, **budget.limits)
    return solution.policy, {
        "log_z": solution.log_z,
        "log_z_kind": "exact" if solution.exact else "Bethe estimate",
        "converged": None if solution.exact else solution.converged,
        "iterations": solution.iterations,
    }


def score_row(
    policy: TrajectoryDistribution,
    problem: Problem,
    lam: float,
    seed: int,
    budget: Budget,
    *,
    pictured: bool = False,
) -> dict[str, Any]:
    """Score a policy. If ``pictured``, add under "picture" some of its trajectories to draw.

    A picture that fails does not cost the score: it is ``{"failed": reason}``.
    """
    row = evaluate(
        policy,
        problem,
        lam,
        samples=budget.samples,
        reference=task_reference(problem, lam, Limits(budget.memory_limit, budget.work_limit)),
        rng=task_seed(seed, "score"),
    ).summary()
    if pictured and isinstance(problem, StagHunt):
        count = _HUNTER_PATHS_DRAWN // problem.n_agents
        try:
            row["picture"] = {
                "greedy": problem.to_positions(find_regime(policy, ties=False).path),
                "samples": policy.sample(count, rng=task_seed(seed, "picture")) if count else None,
            }
        except Exception as error:
            row["picture"] = {"failed": reason_of(error)}
    return row
