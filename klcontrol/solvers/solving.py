"""``solve``: the optimal control of a problem, by any method in the table, and ``plan``."""

from collections.abc import Iterable
from typing import TypedDict, Unpack, overload

from inference.support.arrays import Rng
from inference.support.errors import unknown
from inference.support.limits import Limits
from klcontrol.model.problem import Problem, checked_problem, is_sweep, listed_lams
from klcontrol.solvers.exact.plan import Plan
from klcontrol.solvers.exact.planning import choose_plan
from klcontrol.solvers.solution import Options, Solution
from klcontrol.solvers.stationary.plan import StationaryPlan
from klcontrol.solvers.table import SOLVERS


class _Keywords(TypedDict, total=False):
    memory_limit: float | str | None
    work_limit: float | None
    damping: float | None
    max_iterations: int | None
    tolerance: float
    warm_start: bool
    precision: float | None
    rng: Rng


@overload
def solve(
    problem: Problem, lam: float, method: str = ..., **options: Unpack[_Keywords]
) -> Solution: ...
@overload
def solve(
    problem: Problem, lam: Iterable[float], method: str = ..., **options: Unpack[_Keywords]
) -> list[Solution]: ...
def solve(
    problem: Problem,
    lam: float | Iterable[float],
    method: str = "exact",
    *,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    damping: float | None = None,
    max_iterations: int | None = None,
    tolerance: float = 1e-6,
    warm_start: bool = False,
    precision: float | None = None,
    rng: Rng = None,
) -> Solution | list[Solution]:
    """Find the control that minimises λ KL(p‖q) − E[r].

    Parameters
    ----------
    problem
        A ``StagHunt`` or a ``Problem``.
    lam
        The temperature λ. Several give a list of solutions, which share one graph and plan.
    method
        ``"exact"`` is the junction tree, and ``"pgmpy"`` an independent check of it. ``"bp"``
        and ``"bp-coordinated"`` are approximate, and ``"monte-carlo"`` is an estimate with a
        standard error. No method ever stands in for another.
    memory_limit, work_limit
        As in ``plan``. A problem past either raises ``TooLargeError`` before it is solved.
    damping, max_iterations, tolerance
        For BP, as in ``inference.loopy_bp``. By default it runs up to 10,000 rounds where they
        are cheap, and up to 500 on the largest problems.
    warm_start
        For BP: start each λ from the messages of the one before, in the order given. That can
        lead to another fixed point than a cold start does.
    precision, rng
        For ``"monte-carlo"``: the standard error of log Z to work toward, in nats, and the seed,
        which decides the result. It stops sooner if it has spent ``work_limit``.
    """
    lams = listed_lams(lam)
    if not isinstance(method, str) or method not in SOLVERS:
        raise ValueError(unknown("method", method, SOLVERS))
    problem = treated_by(method, problem)
    limits = Limits(memory_limit, work_limit)
    options = Options(limits, damping, max_iterations, tolerance, warm_start, precision, rng)
    solutions: list[Solution] = list(SOLVERS[method].load(problem.endless)(problem, lams, options))
    return solutions if is_sweep(lam) else solutions[0]


def plan(
    problem: Problem, *, memory_limit: float | str | None = None, work_limit: float | None = None
) -> Plan:
    """Return the plan for the exact solution, without solving, also when it does not fit.

    ``memory_limit`` is in bytes, or a text such as ``"4 GB"``; by default, half the free memory.
    ``work_limit`` is the most work in one pass; by default 3e10, which is about a minute.
    """
    problem, limits = treated_by("exact", problem), Limits(memory_limit, work_limit)
    return StationaryPlan(problem, limits) if problem.endless else choose_plan(problem, limits)


def treated_by(method: str, problem: object) -> Problem:
    """Return the problem, or say why the method does not treat its kind."""
    solver, what = SOLVERS[method], f"method {method!r}"
    problem = checked_problem(problem, what, endless=bool(solver.endless), uncontrolled=True)
    if problem.endless:
        return problem
    return checked_problem(problem, what, uncontrolled=solver.uncontrolled)
