"""A hunt in motion."""

from base64 import b64encode
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from comparisons.logs.reading import read_log
from comparisons.plots.boards import board_of
from comparisons.plots.boards.base import agent_colors
from comparisons.plots.boards.graph import Layout
from comparisons.plots.style import new_figure
from comparisons.plots.trajectories import draw_starts
from inference.support.arrays import Ints
from klcontrol import Problem, passive_policy
from klcontrol.model.horizons import EVERY_STEP

_FRAMES_PER_STEP, _MOST_FRAMES, _PAUSE_FRAMES = 5, 120, 6  # smooth, and yet a small GIF
_MILLISECONDS_PER_FRAME = 100


class HuntAnimation(FuncAnimation):
    """Plays in Jupyter. ``save("hunt.gif", writer="pillow")`` writes it to a file."""

    def _repr_html_(self) -> str:
        # matplotlib's own player fetches its buttons from the web; a GIF needs nothing.
        with TemporaryDirectory() as folder:
            self.save(file := Path(folder, "hunt.gif"), writer="pillow")
            encoded = b64encode(file.read_bytes()).decode()
        return f'<img alt="the hunt" src="data:image/gif;base64,{encoded}">'


def animate_hunt(
    game: Problem, path: ArrayLike, *, layout: Layout | None = None, ax: Axes | None = None
) -> HuntAnimation:
    """Animate one trajectory of a game or any other problem, such as ``solution.sample(1)[0]``.

    A path of over 120 steps is shown at 120 evenly spaced times. The reward so far is not
    discounted. ``layout`` is that of ``plot_game``.
    """
    board, states = board_of(game, layout), _checked_path(game, path)
    last, steps = len(states) - 1, enumerate(pairwise(states[:, None]), 1)
    paid = [game.step_rewards(EVERY_STEP if game.endless else t, y, x)[0] for t, (x, y) in steps]
    earned = np.cumsum([0.0, *paid])
    side = 3.4 if max(board.size) <= 10 else 5.5
    axes: Any = new_figure(height=side + 0.2, width=side)[1][0, 0] if ax is None else ax
    draw_starts(board, axes)
    # Agents are spread round their state's point, so that those who share it stay apart.
    angles = 2 * np.pi * np.arange(game.n_agents) / game.n_agents
    points = board.points(states) + 0.14 * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    size = np.clip(170 / max(board.size), 5, 14) ** 2
    dots = axes.scatter(*points[0].T, size, agent_colors(game), edgecolors="white", zorder=6)
    title = axes.set_title("t = 0")

    def draw(time: float) -> list[Any]:
        t = int(time)
        dots.set_offsets(points[t] + (time - t) * (points[min(t + 1, last)] - points[t]))
        title.set_text(f"t = {t}, reward so far {earned[t]:g}")
        return [dots, title]

    per_step = min(_FRAMES_PER_STEP, _MOST_FRAMES // last)
    times = np.linspace(0, last, (per_step * last or _MOST_FRAMES) + 1).round(6)
    frames = [*(times if per_step else times.round()).tolist(), *[last] * _PAUSE_FRAMES]
    return HuntAnimation(axes.figure, draw, frames, interval=_MILLISECONDS_PER_FRAME)


def _checked_path(problem: Problem, path: ArrayLike) -> Ints:
    if not problem.endless:
        return problem.to_states(read_log([path], problem).paths[0])
    states = problem.to_states(path)
    if states.ndim != 2 or len(states) < 2 or passive_policy(problem).log_prob(path) == -np.inf:
        raise ValueError("path must be one trajectory from the start, of one legal move or more")
    return states
