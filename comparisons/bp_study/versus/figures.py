"""The figures of BP against sampling."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.artist import setp
from matplotlib.figure import Figure

from comparisons.bp_study.versus.measures import by_cost
from comparisons.bp_study.versus.tasks import COSTS, LEARNERS
from comparisons.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    kl_axis,
    method_colors,
    new_figure,
    shared_legend,
)

_LINEAR_BELOW = 0.1  # nats


def kl_against_time(policies: pd.DataFrame) -> Figure:
    """Mean reverse KL against compute time; along each line the games grow."""
    lams, sizes = sorted(policies.lam.unique()), len(policies.game.cat.categories)
    figure, axes = new_figure(len(COSTS), len(lams), height=5, sharex=True, sharey=True)
    for ax, (cost, lam) in zip(axes.flat, product(COSTS, lams), strict=True):
        here = policies[(policies.cost == cost) & (policies.lam == lam)]
        for method, own in here[here.method != "passive"].groupby("method", sort=False):
            line = own.groupby(own.game.cat.codes)[["seconds", "low", "high"]].mean()
            color, areas = method_colors()[str(method)], 6 + 36 * (line.index + 1) / sizes
            ax.plot(line.seconds, line.low, color=color, linewidth=0.8)
            ax.plot([], [], "o", color=color, markersize=4, label=method)
            ax.vlines(line.seconds, line.low, line.high, color=color, alpha=0.3, linewidth=4)
            ax.scatter(line.seconds, line.low, areas, color, ec="w", lw=0.4, zorder=3)
        ax.set(title=f"{cost} cost, λ = {lam:g}", xscale="log")
    kl_axis(axes[0, 0], _LINEAR_BELOW)
    axes[0, 0].set_ylim(top=2 * max(_LINEAR_BELOW, *(ax.dataLim.y1 for ax in axes.flat)))
    setp(axes[-1], xlabel="seconds to get the policy")
    setp(axes[:, 0], ylabel="KL(p‖p*), nats")
    return shared_legend(figure, 4)


def paired_kls(policies: pd.DataFrame) -> Figure:
    """Each learner's reverse KL on each layout, with path cost against with end cost."""
    rows = policies[policies.method.isin(LEARNERS)]
    games, lams = rows.game.unique(), sorted(rows.lam.unique())
    figure, axes = new_figure(len(games), len(lams), height=0.6 + 2.7 * len(games))
    top = 2 * max(rows.low.replace(np.inf, 0).max(), _LINEAR_BELOW)
    for ax, (game, lam) in zip(axes.flat, product(games, lams), strict=True):
        here = rows[(rows.game == game) & (rows.lam == lam)]
        for method, own in here.groupby("method", sort=False):
            low, high = by_cost(own, "low"), by_cost(own, "high").clip(upper=top)
            color = method_colors()[str(method)]
            ax.plot(low.end, low.path, "o", color=color, label=method)
            ax.vlines(low.end, low.path, high.path, color=color, alpha=0.4, linewidth=0.6)
            ax.hlines(low.path, low.end, high.end, color=color, alpha=0.4, linewidth=0.6)
        ax.plot([0, top], [0, top], color=GREY, linewidth=0.6, zorder=0)
        kl_axis(ax, _LINEAR_BELOW)
        ax.set_xscale("symlog", linthresh=_LINEAR_BELOW, linscale=0.5)
        ax.set(title=f"{game}, λ = {lam:g}", xlim=ax.get_ylim())
        ax.xaxis.set_major_formatter("{x:g}")
    setp(axes[-1], xlabel="KL(p‖p*) with end cost")
    setp(axes[:, 0], ylabel="KL(p‖p*) with path cost")
    return shared_legend(figure)


def clique_sizes(cliques: pd.DataFrame) -> Figure:
    """The largest clique of each layout's exact plan."""
    games = cliques.game.cat.categories
    figure, ((ax,),) = new_figure(height=1.2 + 0.4 * len(games))
    for cost, color, shift in zip(COSTS, (BLUE, ORANGE), (-0.12, 0.12), strict=True):
        rows = cliques[cliques.cost == cost]
        heights = rows.game.cat.codes + shift
        ax.plot(rows.bits, heights, "o", color=color, alpha=0.6, label=f"{cost} cost")
    ax.set_yticks(range(len(games)), games)
    ax.set(xlabel="log₂ of the largest clique", ylim=(len(games) - 0.5, -0.5))
    return shared_legend(figure)
