"""A problem drawn on its board, and trajectories on it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from comparisons.plots.boards import board_of
from comparisons.plots.boards.base import Board, agent_colors
from comparisons.plots.boards.graph import Layout
from comparisons.plots.style import INK, axes_or_new
from inference.support.arrays import Ints
from klcontrol import Problem, StagHunt


def plot_game(game: Problem, *, layout: Layout | None = None, ax: Axes | None = None) -> Axes:
    """Draw a stag hunt's grid or another problem's graph, and the agents where they start.

    ``layout`` places the states of a graph, as networkx's ``pos`` does: ``{node: (x, y)}``, or an
    array (state, 2). By default nodes named ``(row, column)`` make a grid, and others are placed
    by their distances.
    """
    return draw_starts(board_of(game, layout), axes_or_new(ax))


def draw_starts(board: Board, ax: Axes) -> Axes:
    """Draw a board, and a ring where each agent starts."""
    board.draw(ax)
    problem, unit = board.problem, board.unit_points(ax)
    ringed = problem.n_hunters if isinstance(problem, StagHunt) else None  # a stag has its star
    rings: Any = {"edgecolors": agent_colors(problem)[:ringed], "linewidths": min(0.09 * unit, 1.3)}
    x, y = board.points(problem.starts[:ringed]).T
    ax.scatter(x, y, (0.36 * unit) ** 2, "white", zorder=5, **rings)
    label = f"{problem.agent_noun}'s start"
    ax.plot([], [], "o", color=INK, markerfacecolor="white", markersize=4.5, label=label)
    return ax


def plot_trajectories(
    game: Problem,
    paths: ArrayLike | None = None,
    *,
    highlight: ArrayLike | None = None,
    layout: Layout | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the game with trajectories on it, each agent in its colour and ending in a dot.

    ``paths`` is as from ``sample``, drawn faintly if there are several or beside a ``highlight``,
    which is one trajectory. ``layout`` is that of ``plot_game``.
    """
    board = board_of(game, layout)
    several, one = (None if p is None else _checked_paths(game, p) for p in (paths, highlight))
    ax = draw_starts(board, axes_or_new(ax))
    if several is not None:
        _draw_paths(ax, board, several, bold=len(several) == 1 and one is None)
    if one is not None:
        _draw_paths(ax, board, one, bold=True)
    return ax


def _checked_paths(problem: Problem, paths: ArrayLike) -> Ints:
    states = problem.to_states(paths)
    if states.ndim not in (2, 3):
        one = ", ".join(map(str, problem.to_positions(problem.starts).shape))
        raise ValueError(f"trajectories must be (n, T+1, {one}), got shape {np.shape(paths)}")
    return states.reshape(-1, *states.shape[-2:])


def _draw_paths(ax: Axes, board: Board, paths: Ints, bold: bool) -> None:
    # Each line is shifted a little, so that those through the same states stay apart.
    n_paths, n_times, n_agents = paths.shape
    if bold:
        angles = 2 * np.pi * (np.arange(n_agents) / n_agents + 0.625)
        shifts = 0.11 * np.stack([np.cos(angles), np.sin(angles)], axis=-1)[None]
    else:
        shifts = np.random.default_rng(0).uniform(-0.27, 0.27, (n_paths, n_agents, 2))
    points = board.points(paths)
    points[:, 1:] += shifts[:, None]
    lines = points.transpose(0, 2, 1, 3).reshape(-1, n_times, 2)
    colors, unit = agent_colors(board.problem) * n_paths, board.unit_points(ax)
    width = min(0.11 * unit, 1.8) * (1 if bold else 0.4)
    look: Any = {"alpha": 1 if bold else 0.3, "zorder": 4 if bold else 3}
    ax.add_collection(
        LineCollection(list(lines), colors=colors, linewidths=width, joinstyle="round", **look),
        autolim=False,
    )
    size = (0.27 if bold else 0.12) * unit
    x, y = lines[:, -1].T
    ax.scatter(x, y, size**2, colors, edgecolors="white", linewidths=0.3, **look)
