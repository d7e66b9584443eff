"""The size of the study, and its layouts."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from klcontrol import StagHunt

PAPER_HORIZON = 9  # the paper's T = 10 counts states, so it is nine moves

Row = dict[str, Any]


class Games(NamedTuple):
    """That many layouts of one size."""

    hunters: int
    side: int
    horizon: int
    layouts: int


@dataclass(frozen=True)
class Design:
    """The size of the study.

    ``layouts`` and ``lams`` are those of the paper's sweep, which 0 layouts leave out. The rest is
    for BP against sampling, where ``reference_work`` is for p* of one layout under one cost.
    """

    layouts: int = 20
    lams: tuple[float, ...] = (0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0)
    versus_games: tuple[Games, ...] = (Games(10, 15, PAPER_HORIZON, 20), Games(10, 20, 20, 8))
    versus_lams: tuple[float, ...] = (0.1, 1.0)
    iterations: int = 100
    rollouts: int = 200
    samples: int = 250
    reference_work: float = 3e9


QUICK = Design(
    layouts=4,
    versus_games=(Games(10, 15, PAPER_HORIZON, 2),),
    iterations=20,
    samples=50,
    reference_work=1e9,
)


def paper_game(hunters: int, side: int, seed: int) -> StagHunt:
    """A layout as Kappen, Gómez and Opper draw it: hunters and prey all on distinct cells."""
    rng = np.random.default_rng(seed)
    game = StagHunt.random((side, side), PAPER_HORIZON, hunters, rng=rng)
    free = np.argwhere(~game.has_hare & ~game.has_stag)
    return game.replace(hunters=rng.choice(free, hunters, replace=False).tolist())
