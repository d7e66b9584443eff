"""What a comparison's workers run: a method's row, a floor, the search for the change of regime.

Every release saves these tasks under the same keys.
"""

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from comparisons.failures import explained, reason_of
from comparisons.floors.classes import CLASSES, floor
from comparisons.grading.reference import BY_EXACT, Given, Reference, reference_for
from comparisons.grading.scoring import evaluate
from comparisons.methods import (
    LEARNER_NAMES,
    Budget,
    is_stag_hunt,
    policy_and_columns,
    policy_maker,
    refusal,
)
from comparisons.run_folder import cpu
from comparisons.sweep import stopwatch, task_seed
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from klcontrol import Problem, Solution, TrajectoryDistribution, critical_lambda, solve

TRANSITION = "transition"  # followed by #LOW:HIGH if only that range was searched
_AGENT_PATHS_DRAWN = 40  # more lines would hide the grid
_FLOOR_DECIMALS = 9  # later digits depend on the number of BLAS threads, which workers differ in
_SEARCH_DECIMALS = 6  # the same, after a search
_worker = threading.local()


def row_key(method: str, lam: float, seed: int, own_learners: Collection[str] = ()) -> str:
    """Name the task that gives a row. Only learners differ from seed to seed."""
    return f"{method}|{lam!r}|{seed if method in LEARNER_NAMES or method in own_learners else 0}"


def floor_key(policy_class: str, lam: float, reverse: bool = False) -> str:
    """Name the task that finds a floor."""
    return f"{'reverse ' * reverse}floor|{policy_class}|{lam!r}"


def task_name(key: str, own_learners: Collection[str] = ()) -> str:
    """Put a key in words."""
    match key.rsplit("|", 2):
        case ["floor" | "reverse floor" as kind, policy_class, lam] if policy_class in CLASSES:
            return f"the {policy_class} {kind} at λ = {lam}"
        case [method, lam, seed]:
            trained = method in LEARNER_NAMES or method in own_learners
            return f"{method} at λ = {lam}" + f", seed {seed}" * trained
    return "the search for p*'s change of regime" if key.startswith(TRANSITION) else key


def task_reference(
    problem: Problem, lam: float, limits: Limits, given: Given = BY_EXACT
) -> Reference:
    """Return p* for a task. Tasks come λ by λ, but one at a time, so each worker holds its last."""
    held: Reference | None = vars(_worker).pop("reference", None)
    if given != BY_EXACT:
        own = limits if isinstance(given, str | None) else Limits()  # a solution has its own
        found = reference_for(problem, lam, own, given, np.random.default_rng(0))
        if held and held.estimate and found.estimate and _setting(held) == _setting(found):
            found = held  # with the tables that it has built
        if found.kind:
            _worker.reference = found
        return found
    if held and (held.estimate or (held.problem, held.limits) != (problem, limits)):
        held = None
    if held and held.refusal and limits.memory > held.limits.memory:
        held = None  # it may fit by now
    reference = _worker.reference = held.at(lam) if held else reference_for(problem, lam, limits)
    return reference


def _setting(reference: Reference) -> tuple[Any, ...]:
    log_z = reference.estimate and reference.estimate.log_z
    return reference.problem, reference.lam, log_z, reference.bracket


def _endless_optimum(problem: Problem, lam: float, limits: Limits) -> Solution:
    held: Solution | None = vars(_worker).pop("endless", None)
    if held is None or (held.problem, held.lam, held.limits) != (problem, lam, limits):
        del held  # to make room
        held = solve(problem, lam, **asdict(limits))
    _worker.endless = held
    return held


def run_method(
    problem: Problem, lam: float, method: str, seed: int, budget: Budget, pictured: bool = False
) -> dict[str, Any]:
    """Return a method's row of results, or ``{"left_out": reason}`` if it cannot fit the problem.

    The row has the score's fields and ``seconds``, the time taken to get the policy. A solver adds
    what it says of log Z and of its convergence, a learner the ``rng`` that trains it again.
    """
    if reason := refusal(method, problem):
        return {"left_out": reason}
    make = policy_maker(method, budget, problem.endless)

    def score(policy: TrajectoryDistribution, last: bool) -> dict[str, Any]:
        return score_row(policy, problem, lam, seed, budget, pictured and last)

    try:
        with stopwatch() as seconds:
            policy, facts = make(problem, lam, seed)
        checkpoints = facts.pop("checkpoints", None)
        row = curve_row(checkpoints, score) if checkpoints else score(policy, True)
    except TooLargeError as error:
        return {"left_out": str(error)}
    return row | {"seconds": seconds()} | facts


def estimate_row(
    found: Reference, seconds: float, seed: int, budget: Budget, pictured: bool = False
) -> dict[str, Any]:
    """Return the row of the Monte Carlo method, whose one run for all λ is already made."""
    if found.estimate is None:
        return {"left_out": str(found.refusal)}
    policy, facts = policy_and_columns(found.estimate)
    row = score_row(policy, found.problem, found.lam, seed, budget, pictured)
    return row | {"seconds": seconds} | facts


def curve_row(
    checkpoints: Mapping[int, Any], score: Callable[[Any, bool], dict[str, Any]]
) -> dict[str, Any]:
    """Return the last checkpoint's row, with the others' under "earlier".

    ``score`` takes a policy, and whether it is the last.
    """
    rows, steps = [], sorted(checkpoints)
    for step in steps:
        try:
            rows.append(score(checkpoints[step], step == steps[-1]) | {"step": step})
        except TooLargeError:
            raise
        except Exception as error:
            raise ValueError(f"the checkpoint at step {step}: {explained(error)}") from None
    return rows[-1] | {"earlier": rows[:-1]}


def score_row(
    policy: TrajectoryDistribution,
    problem: Problem,
    lam: float,
    seed: int,
    budget: Budget,
    pictured: bool = False,
) -> dict[str, Any]:
    """Score a policy. If ``pictured``, add under "picture" some of its trajectories to draw.

    A picture that fails does not cost the score: it is ``{"failed": reason}``.
    """
    reference: Given
    if problem.endless:
        reference = _endless_optimum(problem, lam, budget.limits)
    else:
        reference = task_reference(problem, lam, budget.limits, budget.reference)
    rng = task_seed(seed, "score")
    score = evaluate(policy, problem, lam, samples=budget.samples, reference=reference, rng=rng)
    row = score.summary() | {"cpu": cpu()}
    try:
        if pictured and (regime := problem.regime(policy, ties=False)):
            count = _AGENT_PATHS_DRAWN // problem.n_agents
            samples = policy.sample(count, rng=task_seed(seed, "picture")) if count else None
            row["picture"] = {"greedy": problem.to_positions(regime.path), "samples": samples}
    except Exception as error:
        row["picture"] = {"failed": reason_of(error)}
    return row


def floor_row(
    problem: Problem, lam: float, policy_class: str, budget: Budget, reverse: bool = False
) -> dict[str, Any]:
    """Return the columns that a class's floor adds to a row; none if it cannot be had."""
    if policy_class != "independent" and not is_stag_hunt(problem):
        return {}
    try:
        reference = task_reference(problem, lam, budget.limits)
        direction = "reverse" if reverse else "forward"
        best = floor(
            problem, lam, policy_class, direction=direction, exact=True, reference=reference, rng=0
        )
    except TooLargeError:
        return {}
    if reverse:
        least = round(best.kl, _SEARCH_DECIMALS)
        found = {"floor_least_reverse_kl": least, "floor_least_reverse_kind": best.kind}
    else:
        kls = {"floor_forward_kl": best.forward_kl, "floor_reverse_kl": best.reverse_kl}
        found = {name: round(kl, _FLOOR_DECIMALS) for name, kl in kls.items()}
    return {"floor_class": policy_class, **found}


def find_transition(
    game: Any, budget: Budget, low: float | None = None, high: float | None = None
) -> dict[str, Any]:
    """Return where p* changes regime, as numbers and as a sentence."""
    try:
        found = critical_lambda(game, low=low, high=high, **asdict(budget.limits))
    except TooLargeError:
        text = "Where p* changes regime is unknown, since no exact plan fits."
        return {"label_flip": None, "half_probability": None, "text": text, "too_large": True}
    return found.summary() | {"text": str(found)}
