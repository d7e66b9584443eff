"""The table of solvers, which ``solve``, ``compare``, the plots and the command line all read.

It names each solver's function and imports none, so that the command line's help comes at once.
"""

from typing import NamedTuple


class Solver(NamedTuple):
    """A method of ``solve``."""

    function: str  # "module:name" of a function (problem, lams, Options) -> a Solution for each λ
    exact: bool
    color: str | None  # in plots; a check of another method has none, and is not compared
    compared_by_default: bool = False
    policy_class: str | None = None  # the narrowest class with a floor that holds its policies


_EXACT, _BP = "klcontrol.solvers.exact", "klcontrol.solvers.bp.solution"
SOLVERS = {
    "exact": Solver(f"{_EXACT}.solution:solve_exactly", True, "#1c2024", compared_by_default=True),
    "bp": Solver(
        f"{_BP}:solve_by_bp", False, "#cc79a7", compared_by_default=True, policy_class="independent"
    ),
    "bp-coordinated": Solver(f"{_BP}:solve_by_coordinated_bp", False, "#56b4e9"),
    "pgmpy": Solver(f"{_EXACT}.pgmpy_solution:solve_by_pgmpy", True, None),
}


def compared_solvers() -> list[str]:
    """Return the solvers that ``compare`` takes."""
    return [name for name, solver in SOLVERS.items() if solver.color]


def default_solvers() -> list[str]:
    """Return the solvers that ``compare`` runs unless it is told which."""
    return [name for name, solver in SOLVERS.items() if solver.compared_by_default]
