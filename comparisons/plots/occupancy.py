"""A policy's agents on the board over time, above p*'s."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure

from comparisons.grading.occupancy import check_has_steps, occupancy_of
from comparisons.plots.boards import board_of
from comparisons.plots.boards.base import Board
from comparisons.plots.boards.graph import Layout
from comparisons.plots.style import PAGE_WIDTH, paper_style
from inference.support.arrays import Floats, Rng, checked_count
from klcontrol import Problem, Solution

_DEFAULT_TIMES, _MOST_TIMES = 5, 12  # the panels that fit a page, and a wide screen


def plot_occupancy(
    policy: Any,
    game: Problem,
    lam: float,
    *,
    times: Sequence[int] | None = None,
    hunter: int | None = None,
    layout: Layout | None = None,
    log: bool = False,
    logits: bool = False,
    samples: int | None = None,
    reference: Solution | str | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> Figure:
    """Draw the expected number of agents in each state: the policy in one row, p* below it.

    Parameters
    ----------
    times
        Up to twelve steps to show; by default up to five, ending at the horizon.
    hunter
        Show this agent alone, which may be an uncontrolled one. By default those are left out.
    layout
        As in ``plot_game``. The other arguments are those of ``evaluate``.
    """
    check_has_steps(game)
    board, noun = board_of(game, layout), game.agent_noun
    evenly = np.linspace(game.horizon, 1, min(game.horizon, _DEFAULT_TIMES)).round()[::-1]
    shown = [
        checked_count("a time", t, 0) for t in (evenly.astype(int) if times is None else times)
    ]
    if not 1 <= len(shown) <= _MOST_TIMES or max(shown) > game.horizon:
        raise ValueError(
            f"times must be 1 to {_MOST_TIMES} steps up to {game.horizon}, got {shown}"
        )
    if hunter is not None and checked_count("hunter", hunter, 0) >= game.n_agents:
        raise ValueError(f"{noun}s are 0 to {game.n_agents - 1}, got {hunter}")
    found = occupancy_of(
        policy,
        game,
        lam,
        log=log,
        logits=logits,
        samples=samples,
        reference=reference,
        memory_limit=memory_limit,
        work_limit=work_limit,
        rng=rng,
    )
    whose = list(game.controlled) if hunter is None else [hunter]
    maps = np.array(
        [[m[t, whose].sum(axis=0) for t in shown] for m in (found.policy, found.optimal)]
    )
    rows = [f"policy\n({found.kind})", f"p* at λ = {lam:g}\n({found.reference})"]
    noun = "agent" if hunter in game.uncontrolled else noun
    scale = f"expected {noun}s" if hunter is None else f"probability of {noun} {hunter}"
    return _draw(board, maps, shown, rows, scale)


def _draw(board: Board, maps: Floats, times: list[int], rows: list[str], scale: str) -> Figure:
    side = min(2.2, (PAGE_WIDTH - 1.2) / min(len(times), _DEFAULT_TIMES))
    tall = side * np.clip(board.size[0] / board.size[1], 0.5, 2)
    figure = pyplot.figure(figsize=(side * len(times) + 1.2, 2 * tall + 0.5), layout="constrained")
    # The square root keeps thinly spread agents visible beside a certain state.
    norm = PowerNorm(0.5, 0, maps.max())
    colors = LinearSegmentedColormap.from_list("occupancy", ["white", "#a6dba0", "#1b7837"])
    with paper_style():
        axes = figure.subplots(2, len(times), squeeze=False)
        for (row, column), ax in np.ndenumerate(axes):
            image = board.shade(ax, maps[row, column], cmap=colors, norm=norm)
            ax.set_title("" if row else f"t = {times[column]}")
            ax.set_ylabel("" if column else rows[row])
        figure.colorbar(image, ax=axes, label=scale, shrink=0.8, pad=0.02)
        marks, labels = axes[0, 0].get_legend_handles_labels()
        if marks:
            figure.legend(marks, labels, loc="outside lower center", ncols=4, frameon=False)
    return figure
