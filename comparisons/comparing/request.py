"""What one call of ``compare`` asks for, checked before any long work, and its tasks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from itertools import product
from typing import Any

from comparisons.comparing.own_learners import OwnLearner
from comparisons.comparing.references import References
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
from comparisons.grading.reference import BY_EXACT, BY_MONTE_CARLO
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
from comparisons.sweep.compiling import compiling_ahead
from comparisons.text import plain
from inference.support.arrays import Rng, checked_count
from inference.support.errors import TooLargeError
from klcontrol import Problem, StagHunt, TrajectoryDistribution
from klcontrol.model.problem import listed_lams
from klcontrol.stag_hunt.regimes import MAX_JOINT_HUNTERS

DEFAULT_LAMS = tuple(step / 10 for step in range(1, 21))
MAX_ROWS = 10**6
# These settings choose which rows there are, or describe the game. They change no row's meaning.
GROWING = (
    "lam", "methods", "policies", "seeds", "floors", "memory_limit", "work_limit", "name", "agents",
    "horizon", "learners", "checkpoints", "reference", "reverse_floors",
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
        self.references = References(problem, len(self.lams), budget, self.root)
        if methods is None:
            methods = default_methods(problem, exact=not self.references.too_dear)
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

    def find_references(self, folder: RunFolder | None, announce: Callable[[str], None]) -> None:
        """Settle the kind of reference, and run Monte Carlo for the λ whose tasks need it."""
        finished = folder.finished() if folder else {}
        if not self.references.choose(finished, self.methods):
            return
        for_all = self.references.kind == BY_MONTE_CARLO
        names = [*self.methods, *self.learners] if for_all else [BY_MONTE_CARLO]
        lams = {*self.lams} if self.policies and for_all else set()
        for lam, name, seed in product(self.lams, names, range(self.seeds)):
            if self.is_provisional(finished.get(row_key(name, lam, seed, self.learners), {})):
                lams.add(lam)
        if lams:
            announce(f"Estimating p* by Monte Carlo; values of λ: {len(lams)}")
            self.references.estimate(lams, folder)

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
        if other := self.references.objection(folder):
            return other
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
            return self.references.worth_retrying
        if not result or "failed" in result.get("picture", ()):
            return True
        wanted = min(self.budget.checkpoints, self.budget.iterations)
        too_few = "train_rng" in result and len(result.get("earlier", ())) + 1 < wanted
        return too_few or self.gains_optimum(result)

    def gains_optimum(self, result: Mapping[str, Any]) -> bool:
        """Whether a saved result was made without p*, which is there by now."""
        if "too_large" in result:
            return self.references.exact_plan is not None
        return result.get("reverse_kl_kind") == UNAVAILABLE and self.references.available

    def tasks(self, budget: Budget, reported_lams: Sequence[float] = ()) -> dict[str, Task]:
        """Return the sweep, λ by λ so that p* is reused, and what a report at these λ needs.

        ``budget`` is the request's, with the limits that hold for the workers.
        """
        problem, tasks = self.problem, dict[str, Task]()
        references, exact = self.references, self.references.exact_plan
        cheap = exact is not None and exact.work <= _WORK_OF_WIDE_SEARCH
        # Floors and the transition need the exact p* of a finite game that is all under control.
        solves = references.kind == BY_EXACT or cheap
        solves &= not (problem.endless or problem.uncontrolled)
        for lam in self.lams:
            drawn = bool(reported_lams) and lam in self.pictured_lams
            own = references.at(lam, budget)
            for method in self.methods:
                for seed in range(self.seeds if method in LEARNER_NAMES else 1):
                    rng = task_seed(self.root, method, lam, seed)
                    run = partial(run_method, problem, lam, method, rng, own)
                    if method == BY_MONTE_CARLO and lam in references.estimates:
                        run = partial(estimate_row, *references.estimates[lam], rng, own)
                    tasks[row_key(method, lam, seed)] = partial(run, pictured=drawn and seed == 0)
                if self.floors and solves and (name := floor_class(method, budget.vision)):
                    for reverse in (False, True)[: 1 + self.reverse_floors]:
                        search = partial(floor_row, problem, lam, name, budget, reverse)
                        tasks[floor_key(name, lam, reverse)] = search
        if reported_lams and solves and is_stag_hunt(problem):
            key, search = TRANSITION, partial(find_transition, problem, budget)
            if exact is not None and not cheap:
                low, high = min(reported_lams), max(*reported_lams, 2 * min(reported_lams))
                key, search = f"{TRANSITION}#{low!r}:{high!r}", partial(search, low, high)
            tasks[key] = search
        return tasks

    def policy_tasks(self, reported: bool) -> dict[str, Task]:
        """Return the tasks that score the user's own policies."""
        tasks = dict[str, Task]()
        for lam, (name, policy) in product(self.lams, self.policies.items()):
            rng, drawn = task_seed(self.root, name, lam, 0), reported and lam in self.pictured_lams
            score = partial(
                score_row, policy, self.problem, lam, rng, self.references.at(lam, self.budget)
            )
            tasks[row_key(name, lam, 0)] = partial(score, pictured=drawn)
        return tasks

    def learner_tasks(self, budget: Budget, reported: bool) -> dict[str, Task]:
        """Return the tasks that train and score the user's own learners."""
        tasks = dict[str, Task]()
        for lam, name, seed in product(self.lams, self.learners, range(self.seeds)):
            drawn = reported and lam in self.pictured_lams and seed == 0
            rng, learner = task_seed(self.root, name, lam, seed), self.learners[name]
            task = partial(
                learner.row, self.problem, lam, rng, self.references.at(lam, budget), drawn
            )
            tasks[row_key(name, lam, seed, self.learners)] = task
        return tasks

    def warm_up(self, reported: bool, jobs: int) -> None:
        """Run the same methods briefly on a small game, which compiles their kernels."""
        # With many hunters, learning and scoring take other paths.
        game = StagHunt.load("field" if self.problem.n_agents > MAX_JOINT_HUNTERS else "duo")
        budget = Budget(iterations=2, rollouts=64, samples=16)
        methods = [method for method in self.methods if method != BY_MONTE_CARLO] or ["passive"]
        # Scoring is half of the compiling. These two start on it, while a worker makes the others.
        methods.sort(key=lambda method: method not in (BY_EXACT, "passive"))
        tiny = Request(game, 1.0, methods, 1, budget, self.floors, self.root)
        if not (problem := self.problem).endless:
            later = [partial(_make_policy, name, budget, game, 1.0) for name in methods[:0:-1]]
            with compiling_ahead(later if jobs > 1 else []):
                for task in tiny.tasks(budget, tiny.lams if reported else ()).values():
                    task()
        for method in (method for method in methods if method in LEARNER_NAMES):
            unlike = problem.endless or not is_stag_hunt(problem) or refusal(method, game)
            with suppress(TooLargeError):
                if unlike and not refusal(method, problem):
                    _make_policy(method, budget, problem, self.lams[0])


def _make_policy(method: str, budget: Budget, problem: Problem, lam: float) -> None:
    policy_maker(method, budget)(problem, lam, 0)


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
