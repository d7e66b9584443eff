"""Figures of the game and the features, and of the trained policies with p* beside them."""

from itertools import product
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.artist import setp
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from comparisons.plots.boards.base import agent_colors
from comparisons.plots.comparison import MEASURES
from comparisons.plots.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    kl_axis,
    lam_axis,
    mark_transition,
    method_colors,
    new_figure,
    plot_curve,
    plot_regimes,
    shared_legend,
)
from comparisons.plots.trajectories import plot_game, plot_trajectories
from comparisons.thesis.design import COSTS, NAMES, THESIS_METHODS, thesis_game
from comparisons.thesis.results import Results, where
from comparisons.thesis.tasks import VISION
from inference.support.arrays import Floats
from klcontrol import solve
from klcontrol.stag_hunt.regimes import find_regime
from policy_gradient import CONTROLS
from policy_gradient.features.thesis import GridFeatures, WindowFeatures, radial_basis

COST_COLORS = {"end": PINK, "path": GREEN}
_RATE_COLORS = (SKY, GREEN, INK, RED)


def finished(figure: Figure, axes: Any, results: Results, columns: int = 6) -> Figure:
    """Label λ under the last row of axes, and add the legend."""
    for ax in axes.flat:
        lam_axis(ax, results.design.lams)
    setp(axes[:-1], xlabel="")
    return shared_legend(figure, columns)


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
    for (row, column), color in zip(game.hunters, agent_colors(game), strict=True):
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


def convergence_figure(results: Results) -> Figure:
    """The size of each update of θ, for a few seeds."""
    lams = results.design.curve_lams
    figure, axes = new_figure(2, len(lams), height=3.9, sharex=True, sharey="row")
    for ax, (method, lam) in zip(axes.flat, product(THESIS_METHODS, lams), strict=True):
        curves = where(results.curves, control="centralized", method=method, lam=lam)
        for (cost, _), run in curves.groupby(["cost", "seed"]):
            look = {"color": COST_COLORS[str(cost)], "label": f"{cost} cost", "linewidth": 0.7}
            ax.plot(run["iteration"], run["step_norm"], **look)
        ax.set(title=f"{NAMES[method]}, λ = {lam:g}", yscale="log")
    setp(axes[:, 0], ylabel="‖Δθ‖")
    setp(axes[-1], xlabel="iteration")
    return shared_legend(figure)


def prey_figure(results: Results) -> Figure:
    """How often the rollouts of centralized CE with path cost are on prey, as it learns."""
    lams = results.design.curve_lams
    figure, axes = new_figure(1, len(lams), sharey=True)
    for ax, lam in zip(axes[0], lams, strict=True):
        setting = {"control": "centralized", "cost": "path", "lam": lam}
        best = where(results.optimum, **setting).iloc[0]
        for prey, color in (("stag", BLUE), ("hare", ORANGE)):
            column = f"{prey}_share"
            for _, run in where(results.curves, method="ce", **setting).groupby("seed"):
                ax.plot(run["iteration"], run[column], c=color, lw=0.8, label=f"CE, {prey}")
            ax.axhline(best[column], c=color, lw=1.1, ls="--", label=f"p*, {prey}")
        ax.set(title=f"λ = {lam:g}", xlabel="iteration")
    axes[0, 0].set_ylabel("share of moves on prey")
    return shared_legend(figure)


def _learner_and_optimum(
    results: Results, control: str, method: str, column: str, ax: Any, greedy: str = ""
) -> None:
    for cost, color in COST_COLORS.items():
        runs = where(results.policies, study="thesis", control=control, method=method, cost=cost)
        plot_curve(runs, column, color=color, label=f"{cost} cost", ax=ax)
        if greedy:
            label = f"{cost} cost, greedy path"
            plot_curve(runs, greedy, color=color, label=label, linestyle=":", band=False, ax=ax)
        best = where(results.optimum, control=control, cost=cost)
        plot_curve(best, column, color=color, label=f"p*, {cost} cost", linestyle="--", ax=ax)
    ax.set_title(f"{control} {NAMES[method]}")


def probability_figure(results: Results, control: str) -> Figure:
    """The mean probability of the actions taken."""
    figure, axes = new_figure(1, 2, height=2.9, sharey=True)
    for ax, method in zip(axes[0], THESIS_METHODS, strict=True):
        column = "action_probability"
        _learner_and_optimum(results, control, method, column, ax, greedy=f"map_{column}")
    axes[0, 0].set(ylabel="mean action probability", ylim=(0, 1.02))
    return finished(figure, axes, results, 2)


def reward_figure(results: Results, control: str) -> Figure:
    """The reward at the last step, and the mean reward of a step."""
    figure, axes = new_figure(2, 2, height=4.7, sharex=True, sharey=True)
    whose = "team" if control == "centralized" else "individual"
    for (end, along), method in zip(axes, THESIS_METHODS, strict=True):
        _learner_and_optimum(results, control, method, "end_reward", end, greedy="map_reward")
        _learner_and_optimum(results, control, method, "mean_reward", along)
        end.set_ylabel(f"{whose} reward at T")
        along.set_ylabel(f"mean {whose} reward")
    return finished(figure, axes, results, 2)


def regime_figure(results: Results, control: str) -> Figure:
    """The share of policies in each regime."""
    figure, axes = new_figure(2, 2, height=3.6, sharex=True, sharey=True)
    for ax, (method, cost) in zip(axes.flat, product(THESIS_METHODS, COSTS), strict=True):
        runs = where(results.policies, study="thesis", control=control, method=method, cost=cost)
        plot_regimes(runs, ax=ax).set_title(f"{control} {NAMES[method]}, {cost} cost")
        mark_transition(ax, results.flips[cost])
    setp(axes[:, 0], ylabel="share of policies")
    return finished(figure, axes, results)


def kl_figure(results: Results, control: str) -> Figure:
    """Both KLs of the thesis's learners and of the natural one, with the floor."""
    figure, axes = new_figure(2, 2, height=4.7, sharex=True, sharey=True)
    policies = results.policies[results.policies["study"].isin(["thesis", "natural"])]
    for ax, (cost, kl) in zip(axes.flat, product(COSTS, ("reverse_kl", "forward_kl")), strict=True):
        for method in (*THESIS_METHODS, "natural"):
            runs = where(policies, control=control, method=method, cost=cost)
            plot_curve(runs, kl, color=method_colors()[method], label=NAMES[method], ax=ax)
        best = where(results.optimum, control=control, cost=cost)
        label = "least forward KL, thesis's features"
        plot_curve(best, f"floor_{kl}", label=label, linestyle="--", ax=ax)
        ax.lines[-1].set_linewidth(0.9)
        mark_transition(ax, results.flips[cost])
        ax.set(title=f"{control}, {cost} cost", ylabel=MEASURES[kl])
    kl_axis(max(axes.flat, key=lambda ax: ax.dataLim.y1))
    return finished(figure, axes, results)


def rate_figure(results: Results, column: str) -> Figure:
    """The share of policies that are ``payoff``, or their ``reverse_kl``, by learning rate."""
    figure, axes = new_figure(2, 4, height=3.7, sharex=True, sharey=True)
    policies = results.policies.assign(payoff=results.policies["regime"] == "payoff")
    by_factor = results.by_rate_factor(policies)
    panels = product(CONTROLS, THESIS_METHODS, COSTS)
    for ax, (control, method, cost) in zip(axes.flat, panels, strict=True):
        for (factor, rows), color in zip(by_factor.items(), _RATE_COLORS, strict=True):
            runs = where(rows, control=control, method=method, cost=cost)
            plot_curve(runs, column, color=color, label=f"rate × {factor:g}", band=False, ax=ax)
        mark_transition(ax, results.flips[cost])
        ax.set_title(f"{control}\n{NAMES[method]}, {cost} cost")
    setp(axes[:, 0], ylabel="share payoff" if column == "payoff" else "reverse KL, nats")
    if column == "reverse_kl":
        kl_axis(max(axes.flat, key=lambda ax: ax.dataLim.y1))
    return finished(figure, axes, results)


def tournament_figure(results: Results) -> Figure:
    """The rewards and the rates of the thesis's tournament."""
    figure, axes = new_figure(2, 4, height=4.2, sharex=True, sharey="row")
    outcomes = {"games won": GREEN, "games tied": ORANGE, "games lost": RED, "matches won": PINK}
    columns = ("win_rate", "tie_rate", "loss_rate", "match_won")
    for (top, below), (method, cost) in zip(axes.T, product(THESIS_METHODS, COSTS), strict=True):
        played = where(results.matches, study="thesis", method=method, cost=cost)
        best = where(results.matches, study="optimum", cost=cost)
        plot_curve(played, "reward", color=BLUE, label="learned policy", ax=top)
        plot_curve(played, "random_reward", color=GREY, label="random walk", ax=top)
        plot_curve(best, "reward", label="p* of each game", linestyle="--", band=False, ax=top)
        for column, (label, color) in zip(columns, outcomes.items(), strict=True):
            plot_curve(played, column, color=color, label=label, band=False, ax=below)
        top.set_title(f"{NAMES[method]}, {cost} cost")
    axes[0, 0].set(ylabel="individual reward", ylim=(0, None))
    axes[1, 0].set(ylabel="rate", ylim=(0, 1.04))
    return finished(figure, axes, results, 4)


def stag_figure(results: Results) -> Figure:
    """Rewards and stags in the tournament, by what a policy was trained on."""
    figure, axes = new_figure(1, 2, height=3.1)
    matches = where(results.matches, cost="path")
    entrants = (
        ("thesis", "reinforce", "REINFORCE, one game", "-"),
        ("thesis", "ce", "CE, one game", "-"),
        ("set", "ce", "CE, set of games", "-."),
        ("natural", "natural", "natural, one game", "-"),
        ("set", "natural", "natural, set of games", "-."),
        ("optimum", "exact", "p* of each game", "--"),
    )
    labels = {"reward": "individual reward of a game", "stag_rate": "share of games with a stag"}
    for ax, (column, meaning) in zip(axes[0], labels.items(), strict=True):
        for study, method, label, dashes in entrants:
            look: Any = {"color": method_colors().get(method, INK), "linestyle": dashes}
            played = where(matches, study=study, method=method)
            plot_curve(played, column, label=label, band=False, ax=ax, **look)
        walk = where(matches, study="thesis")
        plot_curve(walk, f"random_{column}", color=GREY, label="random walk", band=False, ax=ax)
        ax.set(ylabel=meaning, ylim=(0, None))
    return finished(figure, axes, results, 4)
