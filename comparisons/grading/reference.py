"""What a policy is scored against: p* of one problem at one λ, exact or by Monte Carlo."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from inference.support.arrays import Rng
from inference.support.errors import TooLargeError, unknown
from inference.support.limits import Limits
from klcontrol.model.problem import Problem, checked_lam, checked_problem
from klcontrol.solvers.exact.policy import OptimalPolicy
from klcontrol.solvers.exact.solution import ExactSolution
from klcontrol.solvers.exact.solving import solution_at, solve_exactly
from klcontrol.solvers.solution import Options, Solution
from klcontrol.solvers.table import SOLVERS

if TYPE_CHECKING:  # an exact score need not wait for these to load
    from klcontrol.solvers.monte_carlo.solution import MonteCarloSolution

BY_EXACT, BY_MONTE_CARLO, BY_NONE = KINDS = "exact", "monte-carlo", "none"
_NOT_ASKED = 'reference="none" was given'


@dataclass(frozen=True, eq=False)
class Reference:
    """p* as an exact ``solution`` or a Monte Carlo ``estimate``, or the ``refusal`` of both.

    ``bracket`` holds log Z for certain, and is there if the estimate did not converge.

    A solution keeps the tables that scoring fills, so later scores against it are quicker. For
    the same reason, threads must not share one.
    """

    problem: Problem
    lam: float
    limits: Limits
    solution: ExactSolution | None = None
    refusal: TooLargeError | None = None
    estimate: "MonteCarloSolution | None" = None
    bracket: tuple[float, float] | None = None

    @property
    def kind(self) -> str | None:
        return BY_EXACT if self.solution else BY_MONTE_CARLO if self.estimate else None

    @property
    def doubt(self) -> str | None:
        """The note on an estimate that did not converge."""
        if self.estimate is None or self.bracket is None:
            return None
        found = f"log Z = {self.estimate.log_z:.6g} ± {self.estimate.log_z_se:.2g}"
        why = self.estimate.doubt or "this cost is lower than it allows"
        return f"The Monte Carlo reference ({found}) has not converged: {why}."

    @property
    def trusted(self) -> Solution | None:
        """p*, if it is exact or has converged."""
        return None if self.bracket else self.solution or self.estimate

    @property
    def reason(self) -> str:
        """The refusal without its advice, which is meant for callers of ``solve``."""
        return str(self.refusal).split(";")[0]

    def required(self, what: str = "this") -> ExactSolution:
        """Return the exact p*, or raise ``TooLargeError`` to say that ``what`` needs it."""
        if self.solution is None:
            why = self.reason if self.refusal else "a Monte Carlo reference has only whole paths"
            raise TooLargeError(f"{what} needs the exact p*, but {why}")
        return self.solution

    def at(self, lam: float) -> "Reference":
        """The same problem's exact reference at any λ, without planning again."""
        if (lam := checked_lam(lam)) == self.lam:
            return self
        solution = self.solution and solution_of(self.solution.policy, lam)
        return Reference(self.problem, lam, self.limits, solution, self.refusal)

    def bracketed(self) -> "Reference":
        """This reference with its estimate set aside for certain bounds on log Z."""
        from inference.approximate.anytime import bounding_limits
        from klcontrol.solvers.bounds.bounding import bounds_without_exact

        work = min(self.limits.work, bounding_limits(None, None).work)
        (found,) = bounds_without_exact(
            self.problem, [self.lam], replace(self.limits, work_limit=work)
        )
        return replace(self, bracket=(found.lower, found.upper))


Given: TypeAlias = str | Solution | Reference | None


def solution_of(optimum: OptimalPolicy, lam: float) -> ExactSolution:
    """Solve an optimal policy's problem at any λ, on the plan that it already has."""
    return solution_at(optimum.plans, lam)


def checked_kind(kind: object) -> str:
    """Return the kind of reference that a caller names."""
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(unknown("reference", kind, KINDS))
    return kind


def reference_for(
    problem: Problem,
    lam: float,
    limits: Limits,
    given: Given = None,
    rng: np.random.Generator | None = None,
) -> Reference:
    """Solve for p* within the limits, or check the reference that a caller has ``given``.

    Monte Carlo draws on ``rng``. A caller that needs the exact p* gives none.
    """
    problem, lam = checked_problem(problem, uncontrolled=True), checked_lam(lam)
    sampled = given.kind if isinstance(given, Reference) else getattr(given, "method", given)
    if rng is None and isinstance(sampled, str) and sampled == BY_MONTE_CARLO:
        raise ValueError(
            "a diagnosis, a floor or a score with exact=True needs the exact p*, with its "
            "probabilities of moves; a Monte Carlo reference has only sampled paths"
        )
    if given is None or isinstance(given, str):
        return _solved(problem, lam, limits, None if given is None else checked_kind(given), rng)
    if not isinstance(given, Reference | ExactSolution) and not (
        isinstance(given, Solution) and given.method == BY_MONTE_CARLO
    ):
        raise ValueError(
            "reference must be what solve(problem, lam) returns by method 'exact' or "
            f"'monte-carlo', or one of {', '.join(map(repr, KINDS))}; got {given!r:.100}"
        )
    if (given.problem, given.lam) != (problem, lam):
        raise ValueError(
            f"the reference was solved for {given.problem!r} at λ = {given.lam!r}; it must be for "
            f"the very problem and λ that are scored, {problem!r} at λ = {lam!r}"
        )
    if limits != Limits() and limits != given.limits:
        raise ValueError("a reference keeps its own limits; give them to solve instead")
    return given if isinstance(given, Reference) else _of(given)


def estimated_references(
    problem: Problem, lams: Sequence[float], limits: Limits, rng: Rng
) -> list[Reference]:
    """Return a Monte Carlo reference at each λ, all from one run."""
    checked_problem(problem, "a Monte Carlo reference")
    try:
        return list(
            map(_of, SOLVERS[BY_MONTE_CARLO].load()(problem, lams, Options(limits, rng=rng)))
        )
    except TooLargeError as error:
        return [_refused(problem, lam, limits, str(error)) for lam in lams]


def _solved(
    problem: Problem, lam: float, limits: Limits, kind: str | None, rng: np.random.Generator | None
) -> Reference:
    if kind == BY_NONE:
        return _refused(problem, lam, limits, _NOT_ASKED)
    if kind != BY_MONTE_CARLO:
        try:
            (solution,) = solve_exactly(problem, [lam], Options(limits))
            return Reference(problem, lam, limits, solution)
        except TooLargeError as error:
            if kind or rng is None or problem.uncontrolled:
                return _refused(problem, lam, limits, str(error))
    return estimated_references(problem, [lam], limits, rng)[0]


def _refused(problem: Problem, lam: float, limits: Limits, reason: str) -> Reference:
    # A new error, since a traceback would keep the refused plan's arrays alive.
    return Reference(problem, lam, limits, refusal=TooLargeError(reason))


def _of(solution: Solution) -> Reference:
    setting = solution.problem, solution.lam, solution.limits
    if isinstance(solution, ExactSolution):
        return Reference(*setting, solution)
    reference = Reference(*setting, estimate=cast("MonteCarloSolution", solution))
    return reference if solution.converged else reference.bracketed()
