"""A figure for each open question. Points are means over seeds, and bars their 95% intervals."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import setp
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from comparisons.plots.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PINK,
    kl_axis,
    method_colors,
    new_figure,
    shared_legend,
)
from comparisons.thesis.design import NAMES
from comparisons.thesis.estimates import mean

_SET_COLORS = (ORANGE, PINK, BLUE)
_DODGE = 0.05  # between the bars of two lines, as a share of the gap between points


def learner_name(method: Any, control: Any) -> str:
    return "random walk" if method == "passive" else f"{control} {NAMES[method]}"


def set_name(games: Any) -> str:
    return "the thesis's game" if games == 1 else f"{games} random games"


def _plot_means(lines: list[tuple[pd.DataFrame, dict[str, Any]]], x: str, y: str, ax: Axes) -> None:
    """Plot each table of rows in its look. The values of ``x`` are spaced evenly."""
    ticks = pd.Index(np.unique(np.concatenate([rows[x] for rows, _ in lines])))
    for k, (rows, look) in enumerate(lines):
        found = {at: mean(some[y]) for at, some in rows.groupby(x)}
        value, low, _ = np.transpose(list(found.values()))
        places = ticks.get_indexer(pd.Index(found)) + _DODGE * (k - (len(lines) - 1) / 2)
        margin = np.nan_to_num(value - low, posinf=0)
        ax.errorbar(places, value, margin, marker="o", elinewidth=0.7, **look)
    ax.set_xticks(range(len(ticks)), [f"{tick:g}" for tick in ticks])
    ax.set(xlabel="λ" if x == "lam" else x, ylim=(0, None))


def _by_learner(table: pd.DataFrame) -> list[tuple[pd.DataFrame, dict[str, Any]]]:
    return [
        (
            rows,
            {"label": learner_name(method, control), "color": method_colors()[str(method)]}
            | {"linestyle": "--" if control == "centralized" else "-"},
        )
        for (control, method), rows in table.groupby(["control", "method"])
    ]


def teams_figure(teams: pd.DataFrame) -> Figure:
    """The share of p*'s stags and the reverse KL, by the size of the team."""
    figure, axes = new_figure(1, 2, height=2.9)
    lines = _by_learner(teams.assign(kl_each=teams["reverse_kl"] / teams["hunters"]))
    labels = {"stag_share": "stags, as a share of p*'s", "kl_each": "reverse KL, nats per hunter"}
    for ax, (column, label) in zip(axes[0], labels.items(), strict=True):
        _plot_means(lines, "hunters", column, ax)
        ax.set_ylabel(label)
    axes[0, 0].axhline(1, color=INK, linewidth=0.6)
    return shared_legend(figure, 3)


def generalisation_figure(table: pd.DataFrame) -> Figure:
    """Rewards, stags and the reverse KL on unseen games, by vision and training set."""
    labels = {
        "reward": "individual reward of a game",
        "stag_rate": "share of games with a stag",
        "reverse_kl": "reverse KL, nats",
    }
    learners = list(table.groupby("method"))
    figure, axes = new_figure(len(learners), len(labels), height=4.4, sharex=True)
    for ax, ((method, own), column) in zip(axes.flat, product(learners, labels), strict=True):
        lines: list[tuple[pd.DataFrame, dict[str, Any]]] = [
            (rows, {"label": set_name(games), "color": color})
            for (games, rows), color in zip(own.groupby("games"), _SET_COLORS, strict=False)
        ]
        _plot_means(lines, "vision", column, ax)
        if (walk := f"random_{column}") in own:
            ax.axhline(own[walk].mean(), color=GREY, label="random walk")
        ax.set(title=learner_name(method, "distributed"), ylabel=labels[column])
    for column in axes.T:
        setp(column, ylim=(0, max(ax.get_ylim()[1] for ax in column)))
    setp(axes[:-1], xlabel="")
    return shared_legend(figure, 4)


def endless_figure(endless: pd.DataFrame) -> Figure:
    """The reverse KL of a step, and how often the stag is held, by λ."""
    figure, axes = new_figure(1, 2, height=2.9)
    labels = {
        "reverse_kl": "reverse KL, nats a step",
        "stag_probability": "share of steps with the stag",
    }
    for ax, (column, label) in zip(axes[0], labels.items(), strict=True):
        _plot_means(_by_learner(endless), "lam", column, ax)
        ax.set_ylabel(label)
    kl_axis(axes[0, 0], 0.1)
    best = endless.groupby("lam")["optimal_stag_probability"].first()
    axes[0, 1].plot(best.to_numpy(), "*", color=INK, markersize=6, label="p*", clip_on=False)
    axes[0, 1].set_ylim(0, 1.04)
    return shared_legend(figure, 3)
