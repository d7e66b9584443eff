"""The look of every figure, and the plots that reports share."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from comparisons.methods import LEARNER_NAMES
from comparisons.text import plain
from klcontrol.solvers.table import compared_solvers

PAGE_WIDTH = 7.2  # inches: the text width of a two-column paper
INK, GREY = "#1c2024", "#8a929a"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PINK, SKY = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9",
)  # fmt: skip
REGIME_COLORS = {"payoff": BLUE, "risk": ORANGE, "none": "#d4d8dc"}
# In the order of the learners' table.
_LEARNERS_COLORS = (RED, ORANGE, BLUE, "#332288", GREEN, "#999933", "#6e40c9")
BANDS = "Lines are means over seeds, and bands hold the middle 80% of the seeds."
_OTHER_COLORS = ("#882255", "#7b61ff", "#44aa99", "#aa4499", "#117733", "#bcbd22")
LINEAR_BELOW = 0.01  # nats; a smaller KL is as good as none
_LONGEST_LABEL = 28  # characters that a legend's column holds
_LOG_SPAN = 30  # λ that span a greater factor would crowd at the left of a linear axis
_FEW_POINTS = 8  # a line through fewer needs its points marked
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 3,
    "legend.frameon": False,
    "legend.columnspacing": 1.3,
    "legend.handlelength": 2.4,
    "legend.fontsize": 7.5,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "klcontrol",
}


def paper_style() -> AbstractContextManager[None]:
    """Draw in the reports' style within the block."""
    from matplotlib import style

    return style.context(["default", _STYLE])


def new_figure(
    rows: int = 1,
    columns: int = 1,
    *,
    height: float = 2.5,
    width: float = PAGE_WIDTH,
    sharex: Any = False,
    sharey: Any = False,
) -> tuple[Figure, Any]:
    """Return a figure of that size in inches, which pyplot does not track, and its axes (2-D)."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, sharex=sharex, sharey=sharey)


def axes_or_new(ax: Axes | None) -> Axes:
    """Return ``ax``, or the axes of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def label_text(name: object) -> str:
    """Make a user's name safe as a label: short, with no mathtext, and not hidden from legends."""
    text = plain(name)
    if len(text) > _LONGEST_LABEL:  # long names tend to differ at one end or the other
        text = f"{text[: _LONGEST_LABEL // 2 - 1]}…{text[-_LONGEST_LABEL // 2 :]}"
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def method_colors(methods: Iterable[str] = ()) -> dict[str, str]:
    """Return each built-in method's fixed colour, and spare ones for other ``methods``."""
    solvers = {name: str(solver.color) for name, solver in compared_solvers().items()}
    colors = solvers | {"passive": GREY} | dict(zip(LEARNER_NAMES, _LEARNERS_COLORS, strict=False))
    others = [method for method in methods if method not in colors]
    return colors | dict(zip(others, cycle(_OTHER_COLORS)))


def shared_legend(figure: Figure, columns: int = 6) -> Figure:
    """Put one legend under the figure, with every label of its axes once. Return the figure.

    It has fewer ``columns`` where they would be wider than the figure.
    """
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, handle)
    while entries:
        columns = math.ceil(len(entries) / math.ceil(len(entries) / columns))  # even rows
        legend = figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
        if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            break
        legend.remove()
        columns -= 1
    return figure


def lam_axis(ax: Axes, lams: Any) -> None:
    """Label the x axis as λ, on a log scale if the values span a wide range."""
    ax.set_xlabel("λ")
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if np.max(lams) > _LOG_SPAN * np.min(lams):
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())


def kl_axis(ax: Axes, linear_below: float = LINEAR_BELOW) -> None:
    """Give the y axis a log scale that turns linear near zero, so that it can show 0."""
    ax.set_yscale("symlog", linthresh=linear_below, linscale=0.5)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.set_ylim(-0.15 * linear_below, 1.6 * max(ax.dataLim.y1, linear_below))


def mark_transition(ax: Axes, lam: float | None, label: str = "p* changes regime") -> None:
    """Draw a vertical line at λ, if that is within the plotted range."""
    if lam is not None and ax.dataLim.x0 <= lam <= ax.dataLim.x1:
        ax.axvline(lam, color=INK, linewidth=0.6, alpha=0.8, label=label, zorder=3)


def plot_curve(
    table: pd.DataFrame,
    y: str,
    *,
    x: str = "lam",
    color: str = INK,
    label: str | None = None,
    linestyle: str = "-",
    band: bool = True,
    ax: Axes,
) -> Axes:
    """Plot the mean of a column against ``x``, in a band that holds the middle 80% of the rows.

    An infinite mean is marked by ∞ at the top edge.
    """
    values = table[y].astype(float)
    mean = values.groupby(table[x]).mean()
    finite = mean.where(np.isfinite(mean))
    # Where the line is too short or broken to be seen, points show the values.
    marker = "o" if len(mean) < _FEW_POINTS or finite.isna().any() else ""
    ax.plot(mean.index, finite, color=color, label=label, linestyle=linestyle, marker=marker)
    if band and len(mean) < len(table):
        spread = values.where(np.isfinite(values)).groupby(table[x])
        low, high = (spread.quantile(share).where(finite.notna()) for share in (0.1, 0.9))
        if len(mean) == 1:
            ax.vlines(mean.index, low, high, color=color, alpha=0.3, linewidth=4)
        else:
            ax.fill_between(mean.index, low, high, color=color, alpha=0.15, linewidth=0)
    if len(infinite := mean.index[mean == np.inf]):
        top = 0.98 - 0.04 * sum(line.get_gid() == "infinite" for line in ax.lines)
        edge: Any = {"transform": ax.get_xaxis_transform(), "gid": "infinite", "linestyle": ""}
        ax.plot(infinite, [top] * len(infinite), marker=r"$\infty$", ms=7, mew=0, c=color, **edge)
    return ax


def plot_regimes(table: pd.DataFrame, *, ax: Axes) -> Axes:
    """Plot the share of the rows in each regime against λ, as stacked bars."""
    shares = pd.crosstab(table["lam"], table["regime"], normalize="index")
    lams = shares.index.to_numpy(float)
    lam_axis(ax, lams)
    edges, bars = _bars(lams, ax.get_xscale() == "log")
    below = np.zeros(len(edges) - 1)
    for regime, color in REGIME_COLORS.items():
        above = below.copy()
        above[bars] += shares[regime].to_numpy() if regime in shares else 0.0
        ax.stairs(above, edges, baseline=below, fill=True, color=color, label=regime, linewidth=0)
        below = above
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, 1), yticks=[0, 0.5, 1])
    return ax


def _bars(centres: Any, logarithmic: bool) -> tuple[Any, slice]:
    """The edges of steps, and which steps are bars. Gaps show where nothing was measured."""
    at = np.log(centres) if logarithmic else centres
    gaps = np.diff(at)
    width = min(gaps.min(), gaps.sum() / 8) if len(gaps) else at[0] / 5
    if np.allclose(gaps, width):
        edges, bars = np.append(at - width / 2, at[-1] + width / 2), slice(None)
    else:
        edges, bars = (at[:, None] + [-width / 2, width / 2]).ravel(), slice(None, None, 2)
    return np.exp(edges) if logarithmic else edges, bars
