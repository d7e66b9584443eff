"""Figures of the game, the features and the learned weights."""

from itertools import product

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from comparisons.plots.grid import hunter_colors, plot_game, plot_trajectories
from comparisons.plots.style import new_figure, shared_legend
from comparisons.thesis.design import NAMES, THESIS_METHODS, thesis_game
from comparisons.thesis.results import Results, where
from comparisons.thesis.tasks import VISION
from inference.support.arrays import Floats
from klcontrol import solve
from klcontrol.stag_hunt.regimes import find_regime
from policy_gradient import CONTROLS
from policy_gradient.features.thesis import GridFeatures, WindowFeatures, radial_basis


def game_figure(results: Results) -> Figure:
    """The game, and p*'s trajectories on it."""
    game, lams = thesis_game("end"), results.design.curve_lams
    figure, axes = new_figure(1, 1 + len(lams), height=2.3, width=2 * (1 + len(lams)))
    plot_game(game, ax=axes[0, 0]).set_title("the start")
    for ax, lam in zip(axes[0, 1:], lams, strict=True):
        best = solve(game, lam)
        greedy = game.to_positions(find_regime(best.policy).path)
        plot_trajectories(game, best.sample(20, rng=0), highlight=greedy, ax=ax)
        ax.set_title(f"p* at λ = {lam:g}: {best.regime}")
    return shared_legend(figure)


def basis_figure() -> Figure:
    """Each radial function's value on the cells."""
    down, across = map(radial_basis, thesis_game("end").shape)
    figure, axes = new_figure(down.shape[1], across.shape[1], height=2.9, width=3.5)
    for (row, column), ax in np.ndenumerate(axes):
        values = np.outer(down[:, row], across[:, column])
        sns.heatmap(values, vmin=0, vmax=1, cmap="mako_r", cbar=False, square=True, ax=ax)
        ax.set(xticks=[], yticks=[])
    figure.colorbar(axes[0, 0].collections[0], ax=axes, label="activation", shrink=0.8)
    return figure


def vision_figure() -> Figure:
    """What each hunter sees from its start."""
    game, (tall, wide) = thesis_game("end"), VISION
    figure, axes = new_figure(height=2.6, width=3.2)
    ax = plot_game(game, ax=axes[0, 0])
    for (row, column), color in zip(game.hunters, hunter_colors(game), strict=True):
        corner, size = (column - wide - 0.5, row - tall - 0.5), (2 * wide + 1, 2 * tall + 1)
        ax.add_patch(Rectangle(corner, *size, facecolor=(color, 0.1), edgecolor=color, lw=1.2))
    return shared_legend(figure)


def weights_figure(results: Results) -> Figure:
    """The mean weights of the policies trained with path cost."""
    columns = list(product(THESIS_METHODS, results.design.curve_lams))
    figure, axes = new_figure(len(CONTROLS), len(columns), height=3.9)
    for row, control in zip(axes, CONTROLS, strict=True):
        trained = where(results.policies, study="thesis", control=control, cost="path")
        maps = [
            _weight_map(control, np.mean(where(trained, method=m, lam=lam)["theta"].tolist(), 0))
            for m, lam in columns
        ]
        reach = np.abs(maps).max()
        for ax, values, (method, lam) in zip(row, maps, columns, strict=True):
            look = {"cmap": "vlag", "cbar": False, "square": True, "annot_kws": {"size": 6}}
            sns.heatmap(values, vmin=-reach, vmax=reach, annot=True, fmt="z.1f", ax=ax, **look)
            ax.set(xticks=[], yticks=[], title=f"{NAMES[method]}, λ = {lam:g}")
        row[0].set_ylabel(control)
        figure.colorbar(row[0].collections[0], ax=row, label="logit", shrink=0.8, pad=0.02)
    return figure


def _weight_map(control: str, theta: Floats) -> Floats:
    game = thesis_game("path")
    if control == "distributed":
        return WindowFeatures(game, VISION).split(theta)["prey"]
    together = np.repeat(np.arange(game.is_open.size)[:, None], game.n_agents, axis=1)
    logits = GridFeatures(game, VISION).dense(together) @ theta
    return np.asarray(logits - logits.mean()).reshape(game.shape)
