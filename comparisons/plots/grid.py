"""A stag hunt drawn on its grid, and trajectories on it. Row 0 is at the top."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike

from comparisons.plots.style import BLUE, GREEN, INK, ORANGE, PINK, RED, SKY, axes_or_new
from klcontrol import StagHunt

HUNTER_COLORS = ("#882255", GREEN, RED, SKY, "#332288", "#999933", PINK, "#44aa99", "#8c564b", INK)
_MOST_GRID_LINES = 40  # more would merge into grey


def hunter_colors(game: StagHunt) -> list[str]:
    """Return a colour for each hunter."""
    return [HUNTER_COLORS[hunter % len(HUNTER_COLORS)] for hunter in range(game.n_agents)]


def plot_board(game: StagHunt, ax: Axes) -> Axes:
    """Draw the empty grid with its walls."""
    rows, columns = game.shape
    if game.walls:
        shades = ListedColormap(["#5b636b", "white"])
        ax.imshow(game.is_open, cmap=shades, vmin=0, vmax=1, interpolation="none")
    if max(game.shape) <= _MOST_GRID_LINES:
        lines: Any = {"color": "#e1e5e9", "linewidth": 0.5, "zorder": 1}
        ax.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, **lines)
        ax.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, **lines)
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), xticks=[], yticks=[], aspect=1)
    ax.spines[:].set(visible=True, color="#8a929a")
    return ax


def outline_prey(game: StagHunt, ax: Axes) -> None:
    """Frame the cells of hares and ring those of stags, so that a map beneath stays in view."""
    width = min(0.12 * _cell_points(ax, game), 1.4)
    for cells, corners, radius, color, marker, label in (
        (game.hares, 4, 0.5 * np.sqrt(2), ORANGE, "s", "hare"),
        (game.stags, 32, 0.75, BLUE, "o", "stag"),
    ):
        if cells:
            angles = 2 * np.pi * (np.arange(corners) + 0.5) / corners
            outline = radius * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
            outlines = list(np.array(cells)[:, None, ::-1] + outline)
            look: Any = {"facecolors": "none", "edgecolors": color, "linewidths": width}
            ax.add_collection(PolyCollection(outlines, zorder=3, **look), autolim=False)
            ax.plot([], [], marker, color=color, markerfacecolor="none", label=label)


def plot_game(game: StagHunt, *, ax: Axes | None = None) -> Axes:
    """Draw the grid with its walls, hares, stags, and the hunters where they start."""
    ax = plot_board(game, axes_or_new(ax))
    cell = _cell_points(ax, game)
    for cells, marker, size, color, label in (
        (game.hares, "D", 0.36, ORANGE, "hare"),
        (game.stags, "*", 0.95, BLUE, "stag"),
    ):
        if cells:
            y, x = np.transpose(cells)
            area = (size * max(cell, 9)) ** 2
            ax.scatter(x, y, area, color, marker=marker, linewidths=0, zorder=2)
            ax.plot([], [], marker, color=color, markersize=12 * size, mew=0, label=label)
    y, x = np.transpose(game.hunters)
    rings: Any = {"edgecolors": hunter_colors(game), "linewidths": min(0.09 * cell, 1.3)}
    ax.scatter(x, y, (0.36 * cell) ** 2, "white", zorder=5, **rings)
    ax.plot([], [], "o", color=INK, markerfacecolor="white", markersize=4.5, label="hunter's start")
    return ax


def plot_trajectories(
    game: StagHunt,
    paths: ArrayLike | None = None,
    *,
    highlight: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the game with trajectories on it, each hunter in its colour and ending in a dot.

    ``paths`` is (n, T+1, M, 2) as from ``sample``, drawn faintly if there are several or beside a
    ``highlight``, which is one trajectory (T+1, M, 2).
    """
    ax = plot_game(game, ax=ax)
    if paths is not None:
        several = _checked_paths(game, paths)
        _draw_paths(ax, game, several, bold=len(several) == 1 and highlight is None)
    if highlight is not None:
        _draw_paths(ax, game, _checked_paths(game, highlight), bold=True)
    return ax


def _checked_paths(game: StagHunt, paths: ArrayLike) -> Any:
    states = game.to_states(paths)
    if states.ndim not in (2, 3):
        raise ValueError(f"trajectories must be (n, T+1, M, 2), got shape {np.shape(paths)}")
    return game.to_positions(states.reshape(-1, *states.shape[-2:]))


def _draw_paths(ax: Axes, game: StagHunt, paths: Any, bold: bool) -> None:
    # Each line is shifted a little, so that those through the same cells stay apart.
    if bold:
        angles = 2 * np.pi * (np.arange(game.n_agents) / game.n_agents + 0.625)
        shifts = 0.11 * np.stack([np.cos(angles), np.sin(angles)], axis=-1)[None]
    else:
        shifts = np.random.default_rng(0).uniform(-0.27, 0.27, (len(paths), game.n_agents, 2))
    points = paths[..., ::-1] + shifts[:, None]
    points[:, 0] = paths[:, 0, :, ::-1]
    lines = points.transpose(0, 2, 1, 3).reshape(-1, paths.shape[1], 2)
    colors, cell = hunter_colors(game) * len(paths), _cell_points(ax, game)
    width = min(0.11 * cell, 1.8) * (1 if bold else 0.4)
    look: Any = {"alpha": 1 if bold else 0.3, "zorder": 4 if bold else 3}
    ax.add_collection(
        LineCollection(list(lines), colors=colors, linewidths=width, joinstyle="round", **look),
        autolim=False,
    )
    size = (0.27 if bold else 0.12) * cell
    x, y = lines[:, -1].T
    ax.scatter(x, y, size**2, colors, edgecolors="white", linewidths=0.3, **look)


def _cell_points(ax: Axes, game: StagHunt) -> float:
    """About how wide a cell is, in points, kept to what makes legible markers."""
    side = min(ax.bbox.width / game.shape[1], ax.bbox.height / game.shape[0])
    return float(np.clip(side * 72 / ax.figure.dpi, 5, 30))
