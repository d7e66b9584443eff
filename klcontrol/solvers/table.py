"""The table of solvers, which ``solve``, ``compare``, the plots and the command line all read.

It names each solver's function and imports none, so that the command line's help comes at once.
"""

from pkgutil import resolve_name
from typing import Any, NamedTuple


class Solver(NamedTuple):
    """A method of ``solve``."""

    function: str  # "module:name" of a function (problem, lams, Options) -> a Solution for each λ
    exact: bool
    color: str | None  # in plots; a check of another method has none, and is not compared
    compared_by_default: bool = False
    policy_class: str | None = None  # the narrowest class with a floor that holds its policies
    uncontrolled: bool = False  # whether that function treats uncontrolled agents
    endless: str | None = None  # the function for problems without a horizon, chance or not

    def load(self, endless: bool = False) -> Any:
        """Import the function, and return it."""
        return resolve_name(self.endless if endless and self.endless else self.function)


_EXACT, _BP = "klcontrol.solvers.exact", "klcontrol.solvers.bp.solution"
_SAMPLED = "klcontrol.solvers.monte_carlo.solving"
SOLVERS = {
    "exact": Solver(
        f"{_EXACT}.solving:solve_exactly",
        True,
        "#1c2024",
        compared_by_default=True,
        uncontrolled=True,
        endless="klcontrol.solvers.stationary.solution:solve_endless",
    ),
    "bp": Solver(
        f"{_BP}:solve_by_bp", False, "#cc79a7", compared_by_default=True, policy_class="independent"
    ),
    "bp-coordinated": Solver(f"{_BP}:solve_by_coordinated_bp", False, "#56b4e9"),
    "monte-carlo": Solver(f"{_SAMPLED}:solve_by_monte_carlo", False, "#8c6d31"),
    "pgmpy": Solver(f"{_EXACT}.pgmpy_solution:solve_by_pgmpy", True, None),
}


def compared_solvers() -> dict[str, Solver]:
    """Return the solvers that ``compare`` takes."""
    return {name: solver for name, solver in SOLVERS.items() if solver.color}


def is_exact(method: str) -> bool:
    """Whether a method in a comparison gives p* itself."""
    return method in compared_solvers() and SOLVERS[method].exact
