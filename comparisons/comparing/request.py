"""What one call of ``compare`` asks for, checked before any long work, and its tasks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

from comparisons.comparing.own_learners import OwnLearner
from comparisons.comparing.references import Estimated, estimates_at, kind_in, ran_within
from comparisons.comparing.tasks import (
    TRANSITION,
    estimate_row,
    find_transition,
    floor_key,
    floor_row,
    row_key,
    run_method,
    score_row,
)
from comparisons.grading.reference import BY_EXACT, BY_MONTE_CARLO, BY_NONE, checked_kind
from comparisons.grading.score import UNAVAILABLE
from comparisons.methods import (
    LEARNER_NAMES,
    Budget,
    checked_methods,
    default_methods,
    floor_class,
    is_stag_hunt,
    method_names,
    policy_maker,
    refusal,
)
from comparisons.policy_sources import fingerprint, source_name, user_policy
from comparisons.run_folder import RunFolder
from comparisons.sweep import root_seed, task_seed
from comparisons.sweep.backends import Task
from comparisons.text import plain
from inference.support.arrays import Rng, checked_count
from inference.support.errors import TooLargeError
from inference.support.limits import DEFAULT_WORK_LIMIT
from klcontrol import Plan, Problem, StagHunt, TrajectoryDistribution, plan
from klcontrol.model.problem import listed_lams
from klcontrol.solvers.table import is_exact
from klcontrol.stag_hunt.regimes import MAX_JOINT_HUNTERS

DEFAULT_LAMS = tuple(step / 10 for step in range(1, 21))
MAX_ROWS = 10**6
# These settings choose which rows there are, or describe the game. They change no row's meaning.
GROWING = (
    "lam", "methods", "policies", "seeds", "floors", "memory_limit", "work_limit", "name", "agents",
    "horizon", "learners", "checkpoints", "reference",
    "reverse_floors",
)  # fmt: skip
_WORK_OF_WIDE_SEARCH = 1e7  # for a dearer plan, the transition is sought only among the λ compared


def checked_lams(lam: float | Iterable[float] | None) -> tuple[float, ...]:
    """Return the values of λ, each once."""
    return DEFAULT_LAMS if lam is None else tuple(dict.fromkeys(listed_lams(lam)))


class Request:
    """A problem, and what to grade on it. The arguments are ``compare``'s."""

    def __init__(
        self,
        problem: Problem,
        lam: float | Iterable[float] | None,
        methods: str | Iterable[Any] | None,
        seeds: int,
        budget: Budget,
        floors: bool,
        rng: Rng,
        policies: Mapping[str, Any] | None = None,
        log: bool = False,
        control: str = "centralized",
        learners: Mapping[str, Any] | None = None,
        logits: bool = False,
        reverse_floors: bool = False,
    ) -> None:
        if not isinstance(problem, Problem):
            raise ValueError(f"the game must be a StagHunt or a Problem, got {problem!r:.80}")
        self.problem, self.budget, self.root = problem, budget, root_seed(rng)
        self.floors, self.reverse_floors = floors or reverse_floors, reverse_floors
        self.lams, self.seeds = checked_lams(lam), checked_count("seeds", seeds)
        self.pictured_lams = {min(self.lams), max(self.lams)}  # where trajectories are drawn
        if isinstance(methods, Mapping) or not isinstance(policies, Mapping | None):
            raise ValueError("give methods as a list, and your own as policies={name: policy}")
        if not isinstance(learners := {} if learners is None else learners, Mapping):
            raise ValueError("give your own learners as learners={name: fit}")
        self.asked_kind = None if budget.reference is None else checked_kind(budget.reference)
        if reason := refusal(BY_MONTE_CARLO, problem):
            if self.asked_kind == BY_MONTE_CARLO or (
                self.asked_kind == BY_NONE and problem.endless
            ):
                raise ValueError(f"the reference can only be exact here: {reason}")
            self.asked_kind = self.asked_kind or BY_EXACT
        if problem.endless and self.exact_plan is None:  # every score needs p*
            plan(problem, **asdict(budget.limits)).check_fits()
        if methods is None:
            methods = default_methods(
                problem, self.asked_kind in (BY_EXACT, BY_NONE) or self._exact_is_affordable
            )
        listed = methods.split(",") if isinstance(methods, str) else list(methods)
        self.methods = checked_methods([item for item in listed if isinstance(item, str)], control)
        own = [(source_name(item), item) for item in listed if not isinstance(item, str)]
        own += [(str(name), source) for name, source in (policies or {}).items()]
        if not (count := len(self.methods) + len(own) + len(learners)):
            raise ValueError("there is nothing to compare; give a method, a policy or a learner")
        trained = sum(method in LEARNER_NAMES for method in self.methods)
        count += trained * (min(budget.checkpoints, budget.iterations) - 1)
        if (rows := len(self.lams) * self.seeds * count) > MAX_ROWS:
            raise TooLargeError(
                f"{rows:,} rows (methods × λ × seeds) pass the limit of {MAX_ROWS:,}"
            )
        self.kind, self.estimates = BY_EXACT, dict[float, Estimated]()  # see ``find_references``
        self._retries = True
        self.policies: dict[str, TrajectoryDistribution] = {}
        self.fingerprints: dict[str, str] = {}
        self.learners: dict[str, OwnLearner] = {}
        reading = {"log": bool(log), "logits": bool(logits)}
        for name, source in own:
            with self._adding("policy", name):
                self.policies[name] = user_policy(source, problem, **reading)
                self.fingerprints[name] = fingerprint(self.policies[name])
        for name, source in learners.items():
            with self._adding("learner", str(name)):
                self.learners[str(name)] = OwnLearner(source, reading)

    @contextmanager
    def _adding(self, kind: str, name: str) -> Iterator[None]:
        if name in (*self.policies, *self.learners, *method_names()) or not name.strip():
            raise ValueError(f"each {kind} needs a name of its own, and {name!r} is not free")
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{kind} {plain(name)}: {error}") from error

    @cached_property
    def exact_plan(self) -> Plan | None:
        """The plan for p*, if one fits."""
        with suppress(TooLargeError):
            if (chosen := plan(self.problem, **asdict(self.budget.limits))).fits:
                return chosen
        return None

    @property
    def _exact_is_affordable(self) -> bool:
        """Whether one pass at every λ takes no more work than a single one may."""
        most = max(self.budget.limits.work, DEFAULT_WORK_LIMIT)
        return self.exact_plan is not None and self.exact_plan.work * len(self.lams) <= most

    def find_references(self, folder: RunFolder | None, announce: Callable[[str], None]) -> None:
        """Settle the kind of reference, and run Monte Carlo for the λ whose tasks need it."""
        finished, limits = folder.finished() if folder else {}, self.budget.limits
        solved_anyway = any(map(is_exact, self.methods)) and self.exact_plan is not None
        usual = BY_EXACT if solved_anyway or self._exact_is_affordable else BY_MONTE_CARLO
        self.kind = self.asked_kind or kind_in(finished) or usual
        wanted = self.kind == BY_MONTE_CARLO or BY_MONTE_CARLO in self.methods
        if not wanted or refusal(BY_MONTE_CARLO, self.problem):
            return
        # Another try of a method that did not fit is not worth repeating the run for.
        self._retries = not ran_within(finished, limits)
        names = [*self.methods, *self.learners] if self.kind == BY_MONTE_CARLO else [BY_MONTE_CARLO]
        lams = {*self.lams} if self.policies and self.kind == BY_MONTE_CARLO else set()
        for lam, name, seed in product(self.lams, names, range(self.seeds)):
            if self.is_provisional(finished.get(row_key(name, lam, seed, self.learners), {})):
                lams.add(lam)
        if lams:
            announce(f"Estimating p* by Monte Carlo; values of λ: {len(lams)}")
            self.estimates = estimates_at(self.problem, sorted(lams), limits, self.root, folder)

    def _at(self, lam: float, budget: Budget) -> Budget:
        """The budget of the tasks at one λ, with their reference."""
        found = self.estimates.get(lam) if self.kind == BY_MONTE_CARLO else None
        return replace(budget, reference=found.reference if found else self.kind)

    @property
    def has_reference(self) -> bool:
        """Whether rows will have their KLs."""
        if self.kind == BY_MONTE_CARLO:
            return all(found.reference.estimate for found in self.estimates.values())
        return self.kind == BY_EXACT and self.exact_plan is not None

    def settings(self) -> dict[str, Any]:
        """Return all that decides the results, as plain values."""
        problem, budget = self.problem, asdict(self.budget)
        limits = budget.pop("limits")
        return {
            "command": "compare",
            "game": problem.stored_form(),
            "name": str(problem.name),
            "agents": problem.n_agents,
            "horizon": problem.criterion if problem.endless else problem.horizon,
            "lam": self.lams,
            "methods": self.methods,
            "policies": self.fingerprints,
            "learners": list(self.learners),
            "seeds": self.seeds,
            "rng": self.root,
            "floors": self.floors,
            "reverse_floors": self.reverse_floors,
            **budget,
            **limits,
        }

    def objection(self, folder: RunFolder) -> str | None:
        """Name rows in a folder that have another reference, learner or policy than these will."""
        if self.asked_kind not in (None, BY_NONE) and (kind := kind_in(folder.finished())) not in (
            None,
            self.asked_kind,
        ):
            return f"rows that were graded against the {kind} reference"
        origins = dict.fromkeys(self.policies) | {n: own.origin for n, own in self.learners.items()}
        for key, row in folder.finished().items() if origins else ():
            name, *labels = key.rsplit("|", 2)
            is_row = len(labels) == 2 and "expected_cost" in row
            if is_row and origins.get(name, then := row.get("learner")) != then:
                return _other_rows(name, then, origins[name])
        return None

    def is_provisional(self, result: Mapping[str, Any]) -> bool:
        """Whether a saved result lacks something that another try, or more memory, may give."""
        if "left_out" in result:
            return self._retries
        if not result or "failed" in result.get("picture", ()):
            return True
        wanted = min(self.budget.checkpoints, self.budget.iterations)
        too_few = "train_rng" in result and len(result.get("earlier", ())) + 1 < wanted
        return too_few or self.gains_optimum(result)

    def gains_optimum(self, result: Mapping[str, Any]) -> bool:
        """Whether a saved result was made without p*, which is there by now."""
        if "too_large" in result:
            return self.exact_plan is not None
        return result.get("reverse_kl_kind") == UNAVAILABLE and self.has_reference

    def tasks(self, budget: Budget, reported_lams: Sequence[float] = ()) -> dict[str, Task]:
        """Return the sweep, λ by λ so that p* is reused, and what a report at these λ needs.

        ``budget`` is the request's, with the limits that hold for the workers.
        """
        problem, tasks = self.problem, dict[str, Task]()
        cheap = self.exact_plan is not None and self.exact_plan.work <= _WORK_OF_WIDE_SEARCH
        # Floors and the transition need the exact p* of a finite game that is all under control.
        solves = (self.kind == BY_EXACT or cheap) and not (problem.endless or problem.uncontrolled)
        for lam in self.lams:
            drawn, own = bool(reported_lams) and lam in self.pictured_lams, self._at(lam, budget)
            for method in self.methods:
                for seed in range(self.seeds if method in LEARNER_NAMES else 1):
                    rng = task_seed(self.root, method, lam, seed)
                    run = partial(run_method, problem, lam, method, rng, own)
                    if method == BY_MONTE_CARLO and lam in self.estimates:
                        run = partial(estimate_row, *self.estimates[lam], rng, own)
                    tasks[row_key(method, lam, seed)] = partial(run, pictured=drawn and seed == 0)
                if self.floors and solves and (name := floor_class(method, budget.vision)):
                    for reverse in (False, True)[: 1 + self.reverse_floors]:
                        search = partial(floor_row, problem, lam, name, budget, reverse)
                        tasks[floor_key(name, lam, reverse)] = search
        if reported_lams and solves and is_stag_hunt(problem):
            key, search = TRANSITION, partial(find_transition, problem, budget)
            if self.exact_plan is not None and not cheap:
                low, high = min(reported_lams), max(*reported_lams, 2 * min(reported_lams))
                key, search = f"{TRANSITION}#{low!r}:{high!r}", partial(search, low, high)
            tasks[key] = search
        return tasks

    def policy_tasks(self, reported: bool) -> dict[str, Task]:
        """Return the tasks that score the user's own policies."""
        tasks = dict[str, Task]()
        for lam, (name, policy) in product(self.lams, self.policies.items()):
            rng, drawn = task_seed(self.root, name, lam, 0), reported and lam in self.pictured_lams
            score = partial(score_row, policy, self.problem, lam, rng, self._at(lam, self.budget))
            tasks[row_key(name, lam, 0)] = partial(score, pictured=drawn)
        return tasks

    def learner_tasks(self, budget: Budget, reported: bool) -> dict[str, Task]:
        """Return the tasks that train and score the user's own learners."""
        tasks = dict[str, Task]()
        for lam, name, seed in product(self.lams, self.learners, range(self.seeds)):
            drawn = reported and lam in self.pictured_lams and seed == 0
            rng, learner = task_seed(self.root, name, lam, seed), self.learners[name]
            task = partial(learner.row, self.problem, lam, rng, self._at(lam, budget), drawn)
            tasks[row_key(name, lam, seed, self.learners)] = task
        return tasks

    def warm_up(self, reported: bool) -> None:
        """Run the same methods briefly on a small game, which compiles their kernels."""
        # With many hunters, learning and scoring take other paths.
        game = StagHunt.load("field" if self.problem.n_agents > MAX_JOINT_HUNTERS else "duo")
        budget = Budget(iterations=2, rollouts=64, samples=16)
        methods = [method for method in self.methods if method != BY_MONTE_CARLO] or ["passive"]
        tiny = Request(game, 1.0, methods, 1, budget, self.floors, self.root)
        if not (problem := self.problem).endless:
            for task in tiny.tasks(budget, tiny.lams if reported else ()).values():
                task()
        for method in (method for method in methods if method in LEARNER_NAMES):
            unlike = problem.endless or not is_stag_hunt(problem) or refusal(method, game)
            with suppress(TooLargeError):
                if unlike and not refusal(method, problem):
                    policy_maker(method, budget)(problem, self.lams[0], 0)


def _other_rows(name: str, then: dict[str, Any] | None, now: dict[str, Any] | None) -> str:
    if then is None or now is None:
        return f"rows of a {'learner' if then else 'policy'} named {name!r} (a new name keeps both)"
    if then["fingerprint"] == now["fingerprint"]:
        return f"rows of the learner {name!r} whose numbers were read with another log or logits"
    return (
        f"rows of the learner {name!r} from before its code, or a value that it reads, changed. A "
        "new name keeps both; if the change alters no result, set the function's attribute "
        f"fingerprint = {then['fingerprint']!r} to go on"
    )
