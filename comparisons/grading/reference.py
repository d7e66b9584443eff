"""What a policy is scored against: p* of one problem at one λ."""

from dataclasses import dataclass, replace

from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from klcontrol.model.problem import Problem, checked_lam, checked_problem
from klcontrol.solvers.exact.policy import OptimalPolicy
from klcontrol.solvers.exact.solution import ExactSolution
from klcontrol.solvers.exact.solving import solution_at, solve_exactly
from klcontrol.solvers.solution import Options, Solution


@dataclass(frozen=True, eq=False)
class Reference:
    """p* as a ``solution``, or else the ``refusal`` that says why it is out of reach.

    A solution keeps the tables that scoring fills, so later scores against it are quicker. For
    the same reason, threads must not share one.
    """

    problem: Problem
    lam: float
    limits: Limits
    solution: ExactSolution | None = None
    refusal: TooLargeError | None = None

    @property
    def reason(self) -> str:
        """The refusal without its advice, which is meant for callers of ``solve``."""
        return str(self.refusal).split(";")[0]

    def required(self) -> ExactSolution:
        """Return p*, or raise ``TooLargeError``."""
        if self.solution is None:
            raise TooLargeError(f"this needs p*, but {self.reason}")
        return self.solution

    def at(self, lam: float) -> "Reference":
        """The same problem's reference at any λ, without planning again."""
        if (lam := checked_lam(lam)) == self.lam:
            return self
        solution = self.solution and solution_of(self.solution.policy, lam)
        return replace(self, lam=lam, solution=solution)


def solution_of(optimum: OptimalPolicy, lam: float) -> ExactSolution:
    """Solve an optimal policy's problem at any λ, on the plan that it already has."""
    return solution_at(optimum.plans, lam)


def reference_for(
    problem: Problem, lam: float, limits: Limits, given: Reference | Solution | None = None
) -> Reference:
    """Solve for p* within the limits, or check the reference that a caller has ``given``."""
    problem, lam = checked_problem(problem), checked_lam(lam)
    if given is None:
        try:
            (solution,) = solve_exactly(problem, [lam], Options(limits))
            return Reference(problem, lam, limits, solution)
        except TooLargeError as error:
            # A new error, since the traceback would keep the refused plan's arrays alive.
            return Reference(problem, lam, limits, refusal=TooLargeError(*error.args))
    if isinstance(given, ExactSolution):
        given = Reference(given.problem, given.lam, given.limits, given)
    if not isinstance(given, Reference):
        raise ValueError(
            f"reference must be what solve(problem, lam) returns by method 'exact', "
            f"got {given!r:.100}"
        )
    if (given.problem, given.lam) != (problem, lam):
        raise ValueError(
            f"the reference was solved for {given.problem!r} at λ = {given.lam!r}; it must be for "
            f"the very problem and λ that are scored, {problem!r} at λ = {lam!r}"
        )
    if limits != Limits() and limits != given.limits:
        raise ValueError("a reference keeps its own limits; give them to solve instead")
    return given
