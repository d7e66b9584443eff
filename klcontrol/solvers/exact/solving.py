"""The exact solver's line in the table."""

from collections.abc import Sequence

from inference.support.limits import Limits
from klcontrol.model.problem import Problem
from klcontrol.solvers.exact.chance_solution import ChancePolicy, ChanceSolution
from klcontrol.solvers.exact.joint.plan import JointPlan
from klcontrol.solvers.exact.joint_solution import JointSolution
from klcontrol.solvers.exact.planning import choose_plan
from klcontrol.solvers.exact.policy import OptimalPolicy, Plans
from klcontrol.solvers.exact.solution import ExactSolution
from klcontrol.solvers.exact.tree_solution import TreeSolution
from klcontrol.solvers.solution import Options


def plans_for(problem: Problem, limits: Limits) -> Plans:
    """Plan for p*, or raise ``TooLargeError``."""
    return Plans(choose_plan(problem, limits))


def solution_at(plans: Plans, lam: float) -> ExactSolution:
    """Follow the plan at one λ."""
    if plans.main.problem.uncontrolled:
        return ChanceSolution(ChancePolicy(plans, lam))
    kind = JointSolution if isinstance(plans.main, JointPlan) else TreeSolution
    return kind(OptimalPolicy(plans, lam))


def solve_exactly(problem: Problem, lams: Sequence[float], options: Options) -> list[ExactSolution]:
    """Solve at each λ, on one plan."""
    plans = plans_for(problem, options.limits)
    return [solution_at(plans, lam) for lam in lams]
