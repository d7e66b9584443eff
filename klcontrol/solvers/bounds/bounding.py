"""``bounds``: a lower and an upper bound on log Z."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from inference.support.limits import Limits
from klcontrol.model.problem import Problem, checked_problem, is_sweep, listed_lams
from klcontrol.solvers.bounds.programme import best_reward


@dataclass(frozen=True)
class Bounds:
    """``lower`` ≤ log Z ≤ ``upper`` at ``lam``."""

    lam: float
    lower: float
    upper: float


def bounds(
    problem: Problem,
    lam: float | Iterable[float],
    work_limit: float | None = None,
    memory_limit: float | str | None = None,
) -> Bounds | list[Bounds]:
    """Return certain bounds on log Z, or a list of them for several λ."""
    problem, lams = checked_problem(problem), listed_lams(lam)
    best = best_reward(problem, Limits(memory_limit, work_limit))
    log_q = -math.inf if best.path is None else float(problem.passive.log_prob(best.path[None])[0])
    found = [Bounds(value, log_q + best.reward / value, best.bound / value) for value in lams]
    return found if is_sweep(lam) else found[0]
