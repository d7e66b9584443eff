"""What the plots ask of a board."""

from abc import ABC, abstractmethod
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from comparisons.plots.style import BLUE, GREEN, INK, PINK, RED, SKY
from inference.support.arrays import Floats, Ints
from klcontrol import Problem

WALL = "#5b636b"
_AGENT_COLORS = ("#882255", GREEN, RED, SKY, "#332288", "#999933", PINK, "#44aa99", "#8c564b", INK)


def agent_colors(problem: Problem) -> list[str]:
    """Return a colour for each agent. Uncontrolled ones have that of a stag."""
    own = dict(zip(problem.controlled, cycle(_AGENT_COLORS)))
    return [own.get(agent, BLUE) for agent in range(problem.n_agents)]


class Board(ABC):
    """Gives each state a point. Neighbouring states lie about 1 apart, and y grows downward."""

    problem: Problem
    size: tuple[float, float]  # height and width

    @abstractmethod
    def points(self, states: Ints) -> Floats:
        """Where states (...) are drawn: (..., 2), x first."""

    @abstractmethod
    def draw(self, ax: Axes) -> None:
        """Draw the empty board, with a mark on the states that pay."""

    @abstractmethod
    def shade(self, ax: Axes, values: Floats, **colors: Any) -> ScalarMappable:
        """Draw the board with a value on each state, and an outline round those that pay."""

    def unit_points(self, ax: Axes) -> float:
        """About how far neighbours are apart, in points, kept to what makes legible markers."""
        side = min(ax.bbox.width / self.size[1], ax.bbox.height / self.size[0])
        return float(np.clip(side * 72 / ax.figure.dpi, 5, 30))
