"""A policy's hunters on the grid over time, above p*'s."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure

from comparisons.grading.occupancy import occupancy_of
from comparisons.plots.grid import outline_prey, plot_board
from comparisons.plots.style import PAGE_WIDTH, paper_style
from inference.support.arrays import Floats, Rng, checked_count
from klcontrol import Solution, StagHunt

_DEFAULT_TIMES, _MOST_TIMES = 5, 12  # the panels that fit a page, and a wide screen


def plot_occupancy(
    policy: Any,
    game: StagHunt,
    lam: float,
    *,
    times: Sequence[int] | None = None,
    hunter: int | None = None,
    log: bool = False,
    samples: int | None = None,
    reference: Solution | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> Figure:
    """Draw the expected number of hunters on each cell: the policy in one row, p* below it.

    Parameters
    ----------
    times
        Up to twelve steps to show; by default up to five, ending at the horizon.
    hunter
        Show this hunter alone. The other arguments are those of ``evaluate``.
    """
    if not isinstance(game, StagHunt):
        raise ValueError("plot_occupancy draws a stag hunt; occupancy_of takes any problem")
    evenly = np.linspace(game.horizon, 1, min(game.horizon, _DEFAULT_TIMES)).round()[::-1]
    shown = [
        checked_count("a time", t, 0) for t in (evenly.astype(int) if times is None else times)
    ]
    if not 1 <= len(shown) <= _MOST_TIMES or max(shown) > game.horizon:
        raise ValueError(
            f"times must be 1 to {_MOST_TIMES} steps up to {game.horizon}, got {shown}"
        )
    if hunter is not None and checked_count("hunter", hunter, 0) >= game.n_agents:
        raise ValueError(f"hunters are 0 to {game.n_agents - 1}, got {hunter}")
    found = occupancy_of(
        policy,
        game,
        lam,
        log=log,
        samples=samples,
        reference=reference,
        memory_limit=memory_limit,
        work_limit=work_limit,
        rng=rng,
    )
    whose = slice(None) if hunter is None else slice(hunter, hunter + 1)
    maps = np.array(
        [[m[t, whose].sum(axis=0) for t in shown] for m in (found.policy, found.optimal)]
    )
    rows = [f"policy\n({found.kind})", f"p* at λ = {lam:g}\n(exact)"]
    scale = "expected hunters" if hunter is None else f"probability of hunter {hunter}"
    return _draw(game, maps, shown, rows, scale)


def _draw(game: StagHunt, maps: Floats, times: list[int], rows: list[str], scale: str) -> Figure:
    side = min(2.2, (PAGE_WIDTH - 1.2) / min(len(times), _DEFAULT_TIMES))
    tall = side * np.clip(game.shape[0] / game.shape[1], 0.5, 2)
    figure = pyplot.figure(figsize=(side * len(times) + 1.2, 2 * tall + 0.5), layout="constrained")
    # The square root keeps thinly spread hunters visible beside a certain cell.
    norm = PowerNorm(0.5, 0, maps.max())
    colors = LinearSegmentedColormap.from_list("occupancy", ["white", "#a6dba0", "#1b7837"])
    with paper_style():
        axes = figure.subplots(2, len(times), squeeze=False)
        for (row, column), ax in np.ndenumerate(axes):
            outline_prey(game, plot_board(game, ax))
            open_cells = np.ma.masked_array(maps[row, column], ~game.is_open)
            image = ax.imshow(open_cells, cmap=colors, norm=norm, interpolation="none")
            ax.set_title("" if row else f"t = {times[column]}")
            ax.set_ylabel("" if column else rows[row])
        figure.colorbar(image, ax=axes, label=scale, shrink=0.8, pad=0.02)
        if game.hares or game.stags:
            prey = axes[0, 0].get_legend_handles_labels()
            figure.legend(*prey, loc="outside lower center", ncols=2, frameon=False)
    return figure
