"""``bounds``: a lower and an upper bound on log Z, which meet once an exact plan fits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import overload

from inference.approximate.anytime import LogZBounds, around, bounding_limits
from inference.support.limits import Limits
from klcontrol.model.problem import (
    Problem,
    check_reward_scale,
    checked_problem,
    is_sweep,
    listed_lams,
)
from klcontrol.model.reach import explore
from klcontrol.solvers.bounds.search import Search
from klcontrol.solvers.bounds.ties import Ties, size_of
from klcontrol.solvers.exact.planning import choose_plan


@dataclass(frozen=True, repr=False)
class Bounds(LogZBounds):
    """Two numbers with log Z at ``lam`` between them, for certain; see ``inference.LogZBounds``."""

    lam: float


@overload
def bounds(
    problem: Problem,
    lam: float,
    work_limit: float | None = ...,
    memory_limit: float | str | None = ...,
) -> Bounds: ...
@overload
def bounds(
    problem: Problem,
    lam: Iterable[float],
    work_limit: float | None = ...,
    memory_limit: float | str | None = ...,
) -> list[Bounds]: ...
def bounds(
    problem: Problem,
    lam: float | Iterable[float],
    work_limit: float | None = None,
    memory_limit: float | str | None = None,
) -> Bounds | list[Bounds]:
    """Return a ``lower`` and an ``upper`` bound on log Z, both certain.

    Parameters
    ----------
    problem
        A ``StagHunt`` or a ``Problem``, with a finite horizon.
    lam
        The temperature λ. Several give a list, with the same bounds as each would get alone.
    work_limit
        The work for each λ, in the units of ``plan``; by default 4e8, a few seconds. More never
        loosens a bound, and from the exact plan's work on, the two meet.
    memory_limit
        As in ``plan``.
    """
    problem, lams = checked_problem(problem, "bounds"), listed_lams(lam)
    limits = bounding_limits(memory_limit, work_limit)
    check_reward_scale(problem.payoffs.largest, min(lams))
    if (plan := choose_plan(problem, limits)).fits:
        pairs = (around(plan.log_totals(value)[0], size_of(problem, value)) for value in lams)
        found = [Bounds(*pair, True, value) for pair, value in zip(pairs, lams, strict=True)]
    else:
        found = bounds_without_exact(problem, lams, limits)
    return found if is_sweep(lam) else found[0]


def bounds_without_exact(problem: Problem, lams: Sequence[float], limits: Limits) -> list[Bounds]:
    """Bounds at each λ, with no exact plan sought. Without a work limit, they take the default."""
    search = Search(Ties(explore(problem, bounding_limits(limits.memory_limit, limits.work_limit))))
    return [Bounds(*search.bounds(lam), False, lam) for lam in lams]
