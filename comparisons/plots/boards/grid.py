"""A stag hunt's grid. Row 0 is at the top."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap

from comparisons.plots.boards.base import WALL, Board
from comparisons.plots.style import BLUE, ORANGE
from inference.support.arrays import Floats, Ints
from klcontrol import StagHunt

_MOST_GRID_LINES = 40  # more would merge into grey


class GridBoard(Board):
    """The cells, with walls, hares and stags."""

    problem: StagHunt

    def __init__(self, game: StagHunt) -> None:
        self.problem, self.size = game, game.shape

    def points(self, states: Ints) -> Floats:
        return self.problem.to_positions(states)[..., ::-1].astype(np.float64)

    def _draw_cells(self, ax: Axes) -> None:
        game, (rows, columns) = self.problem, self.problem.shape
        if game.walls:
            shades = ListedColormap([WALL, "white"])
            ax.imshow(game.is_open, cmap=shades, vmin=0, vmax=1, interpolation="none")
        if max(game.shape) <= _MOST_GRID_LINES:
            lines: Any = {"color": "#e1e5e9", "linewidth": 0.5, "zorder": 1}
            ax.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, **lines)
            ax.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, **lines)
        ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), xticks=[], yticks=[], aspect=1)
        ax.spines[:].set(visible=True, color="#8a929a")

    def draw(self, ax: Axes) -> None:
        self._draw_cells(ax)
        for cells, marker, size, color, label in (
            (self.problem.hares, "D", 0.36, ORANGE, "hare"),
            (
                self.problem.stags,
                "*",
                0.95,
                BLUE,
                "stag's start" if self.problem.stags_wander else "stag",
            ),
        ):
            if cells:
                y, x = np.transpose(cells)
                area = (size * max(self.unit_points(ax), 9)) ** 2
                ax.scatter(x, y, area, color, marker=marker, linewidths=0, zorder=2)
                ax.plot([], [], marker, color=color, markersize=12 * size, mew=0, label=label)

    def shade(self, ax: Axes, values: Floats, **colors: Any) -> ScalarMappable:
        self._draw_cells(ax)
        game, width = self.problem, min(0.12 * self.unit_points(ax), 1.4)
        for cells, corners, radius, color, marker, label in (
            (game.hares, 4, 0.5 * np.sqrt(2), ORANGE, "s", "hare"),
            (game.stags, 32, 0.75, BLUE, "o", "stag's start" if game.stags_wander else "stag"),
        ):
            if cells:
                angles = 2 * np.pi * (np.arange(corners) + 0.5) / corners
                outline = radius * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
                outlines = list(np.array(cells)[:, None, ::-1] + outline)
                look: Any = {"facecolors": "none", "edgecolors": color, "linewidths": width}
                ax.add_collection(PolyCollection(outlines, zorder=3, **look), autolim=False)
                ax.plot([], [], marker, color=color, markerfacecolor="none", label=label)
        return ax.imshow(np.ma.masked_array(values, ~game.is_open), interpolation="none", **colors)
