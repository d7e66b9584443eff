"""Plots of the table that ``compare`` returns."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from comparisons.plots import (
    GREY,
    INK,
    axes_or_new,
    kl_axis,
    label_text,
    lam_axis,
    method_colors,
    plot_curve,
)
from inference.errors import unknown

MEASURES = {
    "reverse_kl": "reverse KL(p ‖ p*), nats",
    "forward_kl": "forward KL(p* ‖ p), nats",
    "expected_cost": "expected cost C(p)",
    "expected_reward": "expected reward",
    "control_cost": "control cost KL(p ‖ q), nats",
    "stag_probability": "probability of a stag at T",
    "seconds": "seconds to get the policy",
}
_FLOOR_STYLES: dict[str, tuple[str, Any]] = {
    "centralized": ("best with centralized features", (0, (4, 2))),
    "distributed": ("best with distributed features", (0, (4, 1.5, 1, 1.5))),
    "independent": ("best of independent agents", (0, (1, 1))),
}


def plot_comparison(
    table: pd.DataFrame, measure: str = "reverse_kl", *, ax: Axes | None = None
) -> Axes:
    """Plot a column of ``compare``'s table against λ: each method's mean over seeds, in a band.

    Sampled values are marked with rings, lower bounds with triangles and unconverged BP with
    crosses. On a KL, broken lines show the best policy of each class, if the table has floors.
    On your own ``ax``, the lines are labelled and the legend is left to you.
    """
    if measure not in MEASURES:
        raise ValueError(unknown("measure", measure, MEASURES))
    standalone = ax is None
    ax, colors = axes_or_new(ax), method_colors(list(table["method"].unique()))
    known = table[table[measure].notna()].groupby("method", sort=False)
    for method, rows in known:
        plot_curve(rows, measure, color=colors[str(method)], label=label_text(method), ax=ax)
        if method == "exact":  # wide, so that it shows behind a method that matches it
            ax.lines[-1].set(linewidth=2.4, zorder=1.9)
    if f"floor_{measure}" in table:
        for policy_class, rows in table.groupby("floor_class", sort=False):
            label, dashes = _FLOOR_STYLES[str(policy_class)]
            floors = rows.groupby("lam")[f"floor_{measure}"].first()
            look: Any = {"marker": "_" * (len(floors) == 1), "markersize": 12, "linewidth": 0.9}
            ax.plot(floors.index, floors, color=INK, label=label, linestyle=dashes, **look)
    for method, rows in known:
        _mark_inexact(ax, rows, measure, colors[str(method)])
    lam_axis(ax, table["lam"])
    ax.set_ylabel(MEASURES[measure])
    if measure.endswith("_kl"):
        kl_axis(ax)
    elif measure == "stag_probability":
        ax.set_ylim(-0.03, 1.03)
    elif measure == "seconds":
        ax.set_yscale("log")
    if standalone:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _mark_inexact(ax: Axes, rows: pd.DataFrame, measure: str, color: str) -> None:
    if measure == "seconds":
        return
    default = pd.Series(np.where(rows["exact"], "exact", "estimate"), rows.index)
    kind, mean = rows.get(f"{measure}_kind", default), rows.groupby("lam")[measure].mean()
    bound = (kind == "lower bound").groupby(rows["lam"]).any()
    marks = (
        ("sampled estimate", "o", (kind == "estimate").groupby(rows["lam"]).any() & ~bound),
        ("lower bound", "^", bound),
        ("BP not converged", "x", ~rows["converged"].astype("boolean").groupby(rows["lam"]).all()),
    )
    for label, marker, chosen in marks:
        if len(points := mean[chosen.astype(bool) & np.isfinite(mean)]):
            size = {"o": 3.2, "^": 5, "x": 7}[marker]
            look: Any = {"marker": marker, "ms": size, "mfc": "white", "mew": 0.8, "ls": ""}
            ax.plot(points.index, points, color=color, **look)
            ax.plot([], [], color=GREY, label=label, **look)
