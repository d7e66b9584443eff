"""The table of solvers, which ``solve``, ``compare``, the plots and the command line all read."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from klcontrol.model.problem import Problem
from klcontrol.solvers.bp.solution import solve_by_bp, solve_by_coordinated_bp
from klcontrol.solvers.exact.pgmpy_solution import solve_by_pgmpy
from klcontrol.solvers.exact.solution import solve_exactly
from klcontrol.solvers.solution import Options, Solution


class Solver(NamedTuple):
    """A method of ``solve``."""

    solve: Callable[[Problem, Sequence[float], Options], Sequence[Solution]]
    exact: bool
    color: str | None  # in plots; a check of another method has none, and is not compared
    compared_by_default: bool = False
    policy_class: str | None = None  # the narrowest class with a floor that holds its policies


SOLVERS = {
    "exact": Solver(solve_exactly, True, "#1c2024", compared_by_default=True),
    "bp": Solver(
        solve_by_bp, False, "#cc79a7", compared_by_default=True, policy_class="independent"
    ),
    "bp-coordinated": Solver(solve_by_coordinated_bp, False, "#56b4e9"),
    "pgmpy": Solver(solve_by_pgmpy, True, None),
}
