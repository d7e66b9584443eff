"""The figures of the paper's experiments."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from comparisons.bp_study.tasks import PAPER_SETTINGS, PICTURED_LAMS, PICTURED_METHODS
from comparisons.grading.score import vouched_for
from comparisons.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    kl_axis,
    lam_axis,
    method_colors,
    new_figure,
    plot_curve,
    shared_legend,
)
from comparisons.plots.trajectories import plot_trajectories
from comparisons.text import number
from klcontrol import StagHunt
from klcontrol.model.problem import UNCERTIFIED

_EXACT, _BP = method_colors()["exact"], method_colors()["bp"]
_BETHE: Any = {"color": _BP, "label": "BP (approximate)", "linestyle": "--"}


def trajectories(pictures: pd.DataFrame, name: str) -> Figure:
    """Each method's most probable moves, and some of its samples, hot and cold."""
    game, rows = StagHunt.load(name), pictures[pictures.game == name]
    figure, axes = new_figure(len(PICTURED_LAMS), len(PICTURED_METHODS), height=5.5)
    for row in rows.assign(reverse_kl=vouched_for(rows, "reverse_kl")).to_dict("records"):
        ax = axes[PICTURED_LAMS.index(row["lam"]), PICTURED_METHODS.index(row["method"])]
        picture = row["picture"]
        plot_trajectories(game, picture["samples"], highlight=picture["greedy"], ax=ax)
        sign = {"exact": "=", "estimate": "≈"}.get(row["reverse_kl_kind"], "≥")
        kl = ""
        if row["method"] != "exact":
            kl = f", KL {sign} {number(round(row['reverse_kl'], 6), 2)}"
        regime = row["regime"] + ("?" if row["regime_rule"] == UNCERTIFIED else "")
        unsettled = " (not converged)" if row["converged"] is False else ""
        ax.set_title(f"{row['method']}{unsettled}, λ = {row['lam']:g}\n{regime}{kl}")
    return shared_legend(figure)


def paper_sweep(layouts: pd.DataFrame) -> Figure:
    """-log Z and the rounds of BP against λ."""
    figure, axes = new_figure(2, len(PAPER_SETTINGS), height=4.2, sharex=True)
    axes[1, 1].sharey(axes[1, 0])
    for (top, bottom), (hunters, side) in zip(axes.T, PAPER_SETTINGS, strict=True):
        table = layouts[layouts.hunters == hunters]
        table = table.assign(exact=-table.exact_log_z, bethe=-table.bethe_log_z)
        plot_curve(table, "exact", color=_EXACT, label="exact", ax=top)
        plot_curve(table, "bethe", ax=top, **_BETHE)
        plot_curve(table[table.converged], "iterations", color=_BP, ax=bottom)
        if len(stuck := table[~table.converged]):
            bottom.plot(stuck.lam, stuck.iterations, "x", color=RED, label="not converged")
        top.set(title=f"{hunters} hunters on {side}×{side}", ylabel="−log Z")
        bottom.set(ylabel="BP rounds", yscale="log")
        bottom.yaxis.set_major_formatter("{x:g}")
        bottom.yaxis.set_minor_formatter("")
        lam_axis(bottom, table.lam)
    return shared_legend(figure)


def paper_bend(layouts: pd.DataFrame) -> Figure:
    """The paper's ∂(−log Z)/∂λ, and Var(r)/λ², each beside the same layouts without stags."""
    figure, axes = new_figure(2, len(PAPER_SETTINGS), height=4.2, sharex=True)
    for (top, bottom), (hunters, side) in zip(axes.T, PAPER_SETTINGS, strict=True):
        table = layouts[layouts.hunters == hunters]
        for ax, quantity in ((top, "slope"), (bottom, "variance")):
            plot_curve(table, f"exact_{quantity}", color=_EXACT, label="exact", ax=ax)
            plot_curve(table, f"stagless_{quantity}", color=ORANGE, label="exact, no stags", ax=ax)
        plot_curve(table, "bethe_slope", ax=top, **_BETHE)
        top.set(title=f"{hunters} hunters on {side}×{side}", ylabel="∂(−log Z)/∂λ", yscale="log")
        bottom.set(ylabel="Var(r)/λ²")
        lam_axis(bottom, table.lam)
    return shared_legend(figure)


def paper_errors(layouts: pd.DataFrame) -> Figure:
    """What the paper could not measure: BP's errors against λ."""
    figure, axes = new_figure(len(PAPER_SETTINGS), 4, height=3.9, sharex=True)
    for (log_z, marginal, kl, regime), (hunters, _) in zip(axes, PAPER_SETTINGS, strict=True):
        table = layouts[layouts.hunters == hunters]
        table = table.assign(bp=table.regime == "payoff", best=table.exact_regime == "payoff")
        plot_curve(table, "log_z_error", color=_BP, label="BP", ax=log_z)
        plot_curve(table, "marginal_error", color=_BP, ax=marginal)
        plot_curve(table, "reverse_kl", color=BLUE, label="KL(BP‖p*)", ax=kl)
        plot_curve(table, "forward_kl", color=ORANGE, label="KL(p*‖BP)", ax=kl)
        plot_curve(table, "best", color=_EXACT, label="exact", band=False, ax=regime)
        plot_curve(table, "bp", color=_BP, linestyle="--", band=False, ax=regime)
        kl_axis(kl)
        log_z.axhline(0, color=GREY, linewidth=0.5)
        log_z.set_ylabel(f"{hunters} hunters")
        regime.set_ylim(-0.03, 1.03)
    titles = ("Bethe − exact log Z", "marginal error", "KL (nats)", "share labelled payoff")
    for top, bottom, title in zip(axes[0], axes[-1], titles, strict=True):
        top.set_title(title)
        lam_axis(bottom, layouts.lam)
    return shared_legend(figure)
