"""Figures of the trained policies, with p* beside them."""

from itertools import product
from typing import Any

from matplotlib.artist import setp
from matplotlib.figure import Figure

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
from comparisons.thesis.design import COSTS, NAMES, THESIS_METHODS
from comparisons.thesis.results import Results, where
from policy_gradient import CONTROLS

COST_COLORS = {"end": PINK, "path": GREEN}
_RATE_COLORS = (SKY, GREEN, INK, RED)


def finished(figure: Figure, axes: Any, results: Results, columns: int = 6) -> Figure:
    """Label λ under the last row of axes, and add the legend."""
    for ax in axes.flat:
        lam_axis(ax, results.design.lams)
    setp(axes[:-1], xlabel="")
    return shared_legend(figure, columns)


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
        plot_curve(
            best, f"floor_{kl}", label="least forward KL, thesis's features", linestyle="--", ax=ax
        )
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
