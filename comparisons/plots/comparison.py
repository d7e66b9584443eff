"""Plots of the table that ``compare`` returns."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from comparisons.grading.reference import BY_MONTE_CARLO
from comparisons.grading.score import BOUNDS, LOWER_BOUND, NATS, NATS_A_STEP, kl_unit, vouched_for
from comparisons.plots.style import (
    GREY,
    INK,
    axes_or_new,
    kl_axis,
    label_text,
    lam_axis,
    method_colors,
    plot_curve,
)
from inference.support.errors import unknown
from klcontrol.solvers.table import is_exact

MEASURES = {
    "reverse_kl": "reverse KL(p ‖ p*), nats",
    "forward_kl": "forward KL(p* ‖ p), nats",
    "expected_cost": "expected cost C(p)",
    "expected_reward": "expected reward",
    "control_cost": "control cost KL(p ‖ q), nats",
    "stag_probability": "probability of a stag at T",
    "seconds": "seconds to get the policy",
}
_RATES = {
    "expected_cost": "expected cost of a step",
    "expected_reward": "expected reward of a step",
    "stag_probability": "share of steps with a stag",
}
_LEAST_REVERSE = "floor_least_reverse_kl"
_FLOOR_STYLES: dict[str, tuple[str, Any]] = {
    "centralized": ("centralized features", (0, (4, 2))),
    "distributed": ("distributed features", (0, (4, 1.5, 1, 1.5))),
    "independent": ("independent agents", (0, (1, 1))),
    "stationary": ("stationary policies", (0, (8, 2))),
}
_OTHER_FLOOR = (0, (4, 1.5, 1, 1.5, 1, 1.5))


def plot_comparison(
    table: pd.DataFrame, measure: str = "reverse_kl", *, ax: Axes | None = None
) -> Axes:
    """Plot a column of ``compare``'s table against λ: each method's mean over seeds, in a band.

    Any table with the columns ``method``, ``lam`` and ``measure`` will do, such as rows of
    ``Score.summary()`` with the first two added. Where the table tells, sampled values are marked
    with rings, lower bounds with triangles and unconverged solvers with crosses. Broken lines show
    each class's policy of least forward KL: a floor under the forward KL, and no bound on the
    reverse, which shows the least reverse KL found instead if the table has it. On your own ``ax``,
    the lines are labelled and the legend is left to you. Of each run's checkpoints, only the last
    in the table counts.
    """
    table, standalone = checked_table(table, measure), ax is None
    if "step" in table:
        runs = table.groupby([name for name in ("method", "lam", "seed") if name in table])
        table = table[~(table["step"] < runs["step"].transform("max"))]
    ax, colors = axes_or_new(ax), method_colors(list(table["method"].unique()))
    known = table[table[measure].notna()].groupby("method", sort=False)
    for method, rows in known:
        plot_curve(rows, measure, color=colors[str(method)], label=label_text(method), ax=ax)
        if is_exact(str(method)):  # wide, so that it shows behind a method that matches it
            ax.lines[-1].set(linewidth=2.4, zorder=1.9)
    if measure == "reverse_kl" and _LEAST_REVERSE in table:
        _plot_floors(ax, table, _LEAST_REVERSE, "least reverse KL found")
    elif {"floor_class", f"floor_{measure}"} <= set(table):
        # This label must hold on both KLs, which share a legend in reports.
        _plot_floors(ax, table, f"floor_{measure}", "least forward KL")
    for method, rows in known:
        mark_inexact(ax, rows, measure, colors[str(method)])
    lam_axis(ax, table["lam"])
    return finished(ax, table, measure, standalone)


def checked_table(table: pd.DataFrame, measure: str, *needed: str) -> pd.DataFrame:
    """Return a copy of a table in which ``measure`` can be plotted, if need be by its bound."""
    if measure not in MEASURES:
        raise ValueError(unknown("measure", measure, MEASURES))
    table = pd.DataFrame(table).reset_index(drop=True)
    if absent := [name for name in ("method", "lam", measure, *needed) if name not in table]:
        raise ValueError(f"the table has no column {' or '.join(map(repr, absent))}")
    numbers = [name for name in ("lam", "step", measure) if name in table]
    table = table.assign(**{measure: vouched_for(table, measure)})
    return table.astype({"method": str} | dict.fromkeys(numbers, float))


def finished(ax: Axes, table: pd.DataFrame, measure: str, legend: bool) -> Axes:
    """Label and scale the y axis for a measure."""
    label = MEASURES[measure].replace(NATS, unit := kl_unit(table))
    ax.set_ylabel(_RATES.get(measure, label) if unit == NATS_A_STEP else label)
    if measure.endswith("_kl"):
        kl_axis(ax)
    elif measure == "stag_probability":
        ax.set_ylim(-0.03, 1.03)
    elif measure == "seconds":
        ax.set_yscale("log")
    if legend and ax.lines:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _plot_floors(ax: Axes, table: pd.DataFrame, column: str, meaning: str) -> None:
    for policy_class, rows in table.groupby("floor_class", sort=False, observed=True):
        name, dashes = _FLOOR_STYLES.get(str(policy_class), (policy_class, _OTHER_FLOOR))
        label, floors = f"{meaning}: {label_text(name)}", rows.groupby("lam")[column].first()
        look: Any = {"marker": "_" * (len(floors) == 1), "markersize": 12, "linewidth": 0.9}
        ax.plot(floors.index, floors, color=INK, label=label, linestyle=dashes, **look)


def mark_inexact(ax: Axes, rows: pd.DataFrame, measure: str, color: str, x: str = "lam") -> None:
    """Mark the means that are sampled, only bounds, or from a solver that did not converge."""
    if measure == "seconds":
        return
    told = rows.reindex(
        columns=["exact", "converged", "reference", f"{measure}_kind", f"{measure}_se"]
    )
    denied = told[["exact", "converged"]].astype("boolean").eq(False).fillna(False)
    kind, mean = told[f"{measure}_kind"], rows.groupby(x)[measure].mean()
    sampled = denied["exact"] & ~told["reference"].isin([BY_MONTE_CARLO])  # a cost may be exact
    sampled |= told[f"{measure}_se"].astype(float) > 0
    sampled = kind.isin(["estimate"]) | (kind.isna() & sampled)
    bound = kind.isin([LOWER_BOUND, BOUNDS]).groupby(rows[x]).any()
    marks = (
        ("sampled estimate", "o", 3.2, sampled.groupby(rows[x]).any() & ~bound),
        ("lower bound", "^", 5, bound),
        ("not converged", "x", 7, denied["converged"].groupby(rows[x]).any()),
    )
    for label, marker, size, chosen in marks:
        if len(points := mean[chosen.astype(bool) & np.isfinite(mean)]):
            look: Any = {"marker": marker, "ms": size, "mfc": "white", "mew": 0.8, "ls": ""}
            ax.plot(points.index, points, color=color, **look)
            ax.plot([], [], color=GREY, label=label, **look)
