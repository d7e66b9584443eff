"""Learning curves, from the checkpoints in the table that ``compare`` returns."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from comparisons.plots.comparison import checked_table, finished, mark_inexact
from comparisons.plots.style import axes_or_new, label_text, method_colors, plot_curve

_LOG_SPAN = 5  # a run shorter than the longest by more would crowd at the left of a linear axis


def plot_learning_curves(
    table: pd.DataFrame,
    measure: str = "reverse_kl",
    *,
    lam: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a column of ``compare``'s table against the steps of the game played in training.

    ``lam`` picks one λ, and may be left out if the table has only one. A line is the mean over
    seeds, in a band that holds the middle 80% of them. Where their checkpoints fall on different
    steps, each seed counts by its latest. A method without checkpoints is a dotted level. Marks,
    colours and the legend are those of ``plot_comparison``.
    """
    table, standalone = checked_table(table, measure, "seed"), ax is None
    if "step" not in table:
        raise ValueError(
            "the table has no checkpoints; give compare checkpoints=10, or a learner that returns "
            "{step: policy}"
        )
    colors, lams = method_colors(list(table["method"].unique())), sorted(set(table["lam"]))
    matching = lams if lam is None else [one for one in lams if np.isclose(one, lam, 1e-12, 0)]
    if len(matching) != 1:
        listed = ", ".join(f"{one:g}" for one in lams)
        raise ValueError(f"lam must be one of the table's values of λ ({listed}), got {lam!r}")
    table = table[(table["lam"] == matching[0]) & table[measure].notna()]
    if (steps := table["step"].dropna()).empty:
        raise ValueError(f"no checkpoint has a {measure} at λ = {matching[0]:g}")
    ax = axes_or_new(ax)
    for method, rows in table.groupby("method", sort=False):
        color, label = colors[str(method)], label_text(method)
        if len(curve := rows.dropna(subset="step")):
            curve = _on_common_steps(curve)
            plot_curve(curve, measure, x="step", color=color, label=label, ax=ax)
        else:
            curve = pd.concat([rows.assign(step=end) for end in (steps.min(), steps.max())])
            plot_curve(curve, measure, x="step", color=color, label=label, band=False, ax=ax)
            next(line for line in ax.lines if line.get_label() == label).set(ls=":", marker="")
        mark_inexact(ax, curve.reset_index(drop=True), measure, color, x="step")
    ends = table.groupby("method")["step"].max()
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
    if ends.max() > _LOG_SPAN * ends.min():
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(steps[steps > 0].min())))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.set(xlabel="steps of the game in training", title=f"λ = {matching[0]:g}")
    return finished(ax, table, measure, standalone)


def _on_common_steps(rows: pd.DataFrame) -> pd.DataFrame:
    """Each seed's latest row at every step of any seed, from where all seeds have one."""
    start = rows.groupby("seed")["step"].min().max()
    steps = np.unique(rows["step"][rows["step"] >= start])
    grid = pd.MultiIndex.from_product([steps, rows["seed"].unique()], names=["step", "seed"])
    return pd.merge_asof(grid.to_frame(index=False), rows.sort_values("step"), on="step", by="seed")
