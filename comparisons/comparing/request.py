"""What a comparison is to run, checked before any long work, and the tasks that it comes to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

from comparisons.comparing.methods import (
    DEFAULT_METHODS,
    METHODS,
    Budget,
    checked_methods,
    learner_of,
    run_method,
    score_row,
    task_reference,
)
from comparisons.comparing.task_keys import TRANSITION, floor_class, floor_key, row_key
from comparisons.floors.classes import floor
from comparisons.grading.score import UNAVAILABLE
from comparisons.machine import cpu
from comparisons.policy_sources import fingerprint, source_name, user_policy
from comparisons.sweep import root_seed, task_seed
from comparisons.sweep.backends import Task
from comparisons.text import plain
from inference.support.arrays import Rng, checked_count
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from klcontrol import Plan, Problem, StagHunt, critical_lambda, plan
from klcontrol.model.problem import listed_lams
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.stag_hunt.regimes import MAX_JOINT_HUNTERS

DEFAULT_LAMS = tuple(step / 10 for step in range(1, 21))
MAX_ROWS = 10**6
# These settings choose which rows there are, or describe the game. They change no row's meaning.
GROWING = (
    "lam", "methods", "policies", "seeds", "floors", "memory_limit", "work_limit", "name", "agents",
    "horizon",
)  # fmt: skip
_FLOOR_DECIMALS = 9
_WORK_OF_WIDE_SEARCH = 1e7  # for a dearer plan, the transition is sought only among the λ compared


def checked_lams(lam: float | Iterable[float] | None) -> tuple[float, ...]:
    """Return the values of λ, each once."""
    return DEFAULT_LAMS if lam is None else tuple(dict.fromkeys(listed_lams(lam)))


@dataclass(frozen=True)
class Contest:
    """A problem, and who competes on it at which λ. Made by ``checked_contest``."""

    problem: Problem
    lams: tuple[float, ...]
    methods: tuple[str, ...]
    policies: Mapping[str, TrajectoryDistribution]
    fingerprints: Mapping[str, str]
    seeds: int
    root: int
    budget: Budget
    floors: bool

    @cached_property
    def exact_plan(self) -> Plan | None:
        """The plan for p*, if one fits."""
        with suppress(TooLargeError):
            if (chosen := plan(self.problem, **self.budget.limits)).fits:
                return chosen
        return None

    def settings(self) -> dict[str, Any]:
        """Return all that decides the results, as plain values."""
        problem = self.problem
        return {
            "command": "compare",
            "game": problem.stored_form(),
            "name": str(problem.name),
            "agents": problem.n_agents,
            "horizon": problem.horizon,
            "lam": self.lams,
            "methods": self.methods,
            "policies": self.fingerprints,
            "seeds": self.seeds,
            "rng": self.root,
            "floors": self.floors,
        } | asdict(self.budget)

    @property
    def pictured_lams(self) -> list[float]:
        """The values of λ at which trajectories are drawn: the two ends of the range."""
        return sorted({min(self.lams), max(self.lams)})

    def is_provisional(self, result: Mapping[str, Any]) -> bool:
        """Whether a saved result lacks something that another try, or more memory, may give."""
        if not result or "left_out" in result or "failed" in result.get("picture", ()):
            return True
        no_optimum = result.get("reverse_kl_kind") == UNAVAILABLE or "too_large" in result
        return no_optimum and self.exact_plan is not None

    def tasks(self, reported_lams: Sequence[float] = ()) -> dict[str, Task]:
        """Return the sweep, λ by λ so that p* is reused, and what a report at these λ needs."""
        problem, tasks = self.problem, dict[str, Task]()
        pictured = self.pictured_lams if reported_lams else []
        for lam in self.lams:
            for method in self.methods:
                for seed in range(self.seeds if learner_of(method) else 1):
                    rng = task_seed(self.root, method, lam, seed)
                    run = partial(run_method, problem, lam, method, rng, self.budget)
                    drawn = seed == 0 and lam in pictured
                    tasks[row_key(method, lam, seed)] = partial(_with_cpu, run, pictured=drawn)
                if self.floors and (name := floor_class(method, self.budget.vision)):
                    tasks[floor_key(name, lam)] = partial(
                        floor_row, problem, lam, name, self.budget
                    )
        if reported_lams and isinstance(problem, StagHunt):
            key, search = TRANSITION, partial(find_transition, problem, self.budget)
            if self.exact_plan is not None and self.exact_plan.work > _WORK_OF_WIDE_SEARCH:
                low, high = min(reported_lams), max(*reported_lams, 2 * min(reported_lams))
                key, search = f"{TRANSITION}#{low!r}:{high!r}", partial(search, low, high)
            tasks[key] = search
        return tasks

    def policy_tasks(self, reported: bool) -> dict[str, Task]:
        """Return the tasks that score the user's own policies."""
        return {
            row_key(name, lam, 0): partial(
                _with_cpu,
                score_row,
                *(policy, self.problem, lam, task_seed(self.root, name, lam, 0), self.budget),
                pictured=reported and lam in self.pictured_lams,
            )
            for lam in self.lams
            for name, policy in self.policies.items()
        }

    def warm_up(self, reported: bool) -> None:
        """Run the same methods briefly on a small game, which compiles their kernels."""
        # With many hunters, learning and scoring take other paths.
        game = StagHunt.load("field" if self.problem.n_agents > MAX_JOINT_HUNTERS else "duo")
        budget = Budget(iterations=2, rollouts=64, samples=16)
        tiny = replace(self, problem=game, lams=(1.0,), seeds=1, budget=budget)
        for task in tiny.tasks(tiny.lams if reported else ()).values():
            task()


def checked_contest(
    problem: Problem,
    lam: float | Iterable[float] | None,
    methods: str | Iterable[Any] | None,
    seeds: int,
    *,
    policies: Mapping[str, Any] | None,
    log: bool,
    control: str,
    budget: Budget,
    floors: bool,
    rng: Rng,
) -> Contest:
    """Check the arguments of ``compare``."""
    if not isinstance(problem, Problem):
        raise ValueError(f"the game must be a StagHunt or a Problem, got {problem!r:.80}")
    lams, seeds = checked_lams(lam), checked_count("seeds", seeds)
    if methods is None:
        methods = [m for m in DEFAULT_METHODS if isinstance(problem, StagHunt) or not learner_of(m)]
    if isinstance(methods, Mapping) or not isinstance(policies, Mapping | None):
        raise ValueError("give methods as a list, and your own as policies={name: policy}")
    listed = methods.split(",") if isinstance(methods, str) else list(methods)
    names = checked_methods([item for item in listed if isinstance(item, str)], control)
    own = [(source_name(item), item) for item in listed if not isinstance(item, str)]
    own += [(str(name), source) for name, source in (policies or {}).items()]
    if not names and not own:
        raise ValueError("there is nothing to compare; give at least one method or policy")
    if (rows := len(lams) * seeds * (len(names) + len(own))) > MAX_ROWS:
        raise TooLargeError(f"{rows:,} rows (methods × λ × seeds) pass the limit of {MAX_ROWS:,}")
    ready, prints = _ready_policies(own, problem, log)
    return Contest(
        problem, lams, tuple(names), ready, prints, seeds, root_seed(rng), budget, floors
    )


def _ready_policies(
    sources: list[tuple[str, Any]], problem: Problem, log: bool
) -> tuple[dict[str, TrajectoryDistribution], dict[str, str]]:
    policies, fingerprints = {}, {}
    for name, source in sources:
        if name in policies or name in METHODS or not name.strip():
            raise ValueError(f"each policy needs a name of its own, and {name!r} is not free")
        try:
            policies[name] = user_policy(source, problem, log)
            fingerprints[name] = fingerprint(policies[name])
        except ValueError as error:
            raise ValueError(f"policy {plain(name)}: {error}") from error
    return policies, fingerprints


def _with_cpu(run: Callable[..., dict[str, Any]], *given: Any, pictured: bool) -> dict[str, Any]:
    return run(*given, pictured=pictured) | {"cpu": cpu()}


def floor_row(problem: Problem, lam: float, policy_class: str, budget: Budget) -> dict[str, Any]:
    """Return the columns that a class's floor adds to a row; none if it cannot be had."""
    if policy_class != "independent" and not isinstance(problem, StagHunt):
        return {}
    try:
        reference = task_reference(problem, lam, Limits(budget.memory_limit))
        best = floor(problem, lam, policy_class, reference=reference)
    except TooLargeError:
        return {}
    # The fit's last digits depend on the number of BLAS threads, which differs between workers.
    return {
        "floor_class": policy_class,
        "floor_forward_kl": round(best.forward_kl, _FLOOR_DECIMALS),
        "floor_reverse_kl": round(best.reverse_kl, _FLOOR_DECIMALS),
    }


def find_transition(
    game: StagHunt, budget: Budget, low: float | None = None, high: float | None = None
) -> dict[str, Any]:
    """Return where p* changes regime, as numbers and as a sentence."""
    try:
        found = critical_lambda(game, low=low, high=high, **budget.limits)
    except TooLargeError:
        text = "Where p* changes regime is unknown, since no exact plan fits."
        return {"label_flip": None, "half_probability": None, "text": text, "too_large": True}
    return found.summary() | {"text": str(found)}
