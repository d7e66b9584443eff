"""What a problem's states are drawn on: a stag hunt's grid, or the graph of any other problem."""

from comparisons.plots.boards.base import Board
from comparisons.plots.boards.graph import GraphBoard, Layout
from comparisons.plots.boards.grid import GridBoard
from klcontrol import Problem, StagHunt
from klcontrol.model.problem import checked_problem


def board_of(problem: Problem, layout: Layout | None = None) -> Board:
    """Return the board that suits a problem."""
    checked_problem(problem, "a plot", endless=True, uncontrolled=True)
    if not isinstance(problem, StagHunt):
        return GraphBoard(problem, layout)
    if layout is not None:
        raise ValueError("a stag hunt is drawn on its grid, and takes no layout")
    return GridBoard(problem)
