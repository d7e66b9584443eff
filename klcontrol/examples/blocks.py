"""The blocks world of Kappen, Gómez and Opper (2012, section 3).

Stacks of m blocks in all stand on a ring of n sites. A step draws a site and a shift of -1, 0 or 1
uniformly, and moves the site's top block by that shift. Taking a block from an empty stack has
weight 0, and nothing is renormalised: here it leads to a forbidden state, the last one.
"""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr

from klcontrol import Problem, StateReward, TooLargeError
from klcontrol.examples.stacks import Stacks, ring_symmetries

_MOST_KEPT_APART = 1_000_000  # arrangements; by default, more are merged with their images
_MOST_MOVES = 200_000_000  # in the passive matrix, which then takes 2.4 GB


class BlocksWorld(Problem):
    """One agent, whose position is the stacks' heights. ``blocks_world`` makes it.

    Paths are (n, T+1, 1, sites). The state after a move from an empty stack has the heights -1.
    """

    def __init__(
        self, stacks: Stacks, start: NDArray[Any], horizon: int, goal: NDArray[Any] | None
    ) -> None:
        self._stacks = stacks
        self.position_names = tuple(f"stack_{site}" for site in range(len(start)))
        if goal is None:
            by_height = entr(np.arange(stacks.n_blocks + 1) / stacks.n_blocks)
            entropy = sum(by_height[site] for site in stacks.heights.T)
            reward = StateReward(np.append(-entropy, -np.inf))
        else:
            at_goal = np.full(len(stacks.heights) + 1, -np.inf)
            at_goal[stacks.numbers(goal)] = 0.0
            reward = StateReward(at_goal, times=[-1])
        first = int(stacks.numbers(start))
        super().__init__(stacks.walk(), [first], horizon, [reward], name="blocks world")

    def to_positions(self, states: NDArray[Any]) -> NDArray[Any]:
        known = self._stacks.heights
        heights = known.take(states, axis=0, mode="clip").astype(np.int64)
        return np.where(np.expand_dims(states, -1) < len(known), heights, -1)

    def to_states(self, positions: ArrayLike) -> NDArray[Any]:
        heights, stacks = np.asarray(positions), self._stacks
        if heights.shape[-2:] != (1, stacks.n_sites) or heights.dtype.kind not in "iuf":
            raise ValueError(
                f"positions must be heights in shape (..., 1, {stacks.n_sites}), "
                f"got {heights.dtype} in shape {heights.shape}"
            )
        failed = (heights == -1).all(axis=-1)
        given = heights[~failed]
        if (given % 1).any() or (given < 0).any() or (given.sum(axis=1) != stacks.n_blocks).any():
            raise ValueError(f"heights must be whole numbers from 0, {stacks.n_blocks} in all")
        states = np.full(failed.shape, len(stacks.heights))
        states[~failed] = stacks.numbers(given.astype(np.int64))
        return states


def blocks_world(
    heights: Sequence[int],
    horizon: int,
    goal: Sequence[int] | None = None,
    *,
    merge: bool | None = None,
) -> BlocksWorld:
    """Return the problem of restacking blocks on a ring, one block a step.

    Parameters
    ----------
    heights
        The blocks on each site at the start.
    horizon
        The number of steps, T.
    goal
        The heights that every path must end with. Without one, each step's reward is minus the
        entropy of the heights over their sum. The paper's λ multiplies that, so it is our 1/λ.
    merge
        Whether one state stands for all rotations and reflections of an arrangement that keep the
        goal. That changes neither log Z nor any value, but a path then shows each arrangement in
        one fixed orientation. By default they are merged past a million arrangements.
    """
    if goal is not None and horizon == math.inf:
        raise ValueError("a goal is met at the last step, so it needs a finite horizon")
    start = _checked_heights("heights", heights)
    end = None if goal is None else _checked_heights("goal", goal)
    n_sites, n_blocks = len(start), int(start.sum())
    if end is not None and (len(end), end.sum()) != (n_sites, n_blocks):
        raise ValueError(f"goal must put {n_blocks} blocks on {n_sites} sites, got {end.tolist()}")
    arrangements = math.comb(n_blocks + n_sites - 1, n_blocks)
    symmetries = np.arange(n_sites)[None]
    if arrangements > _MOST_KEPT_APART if merge is None else merge:
        symmetries = ring_symmetries(n_sites, kept=end)
    if arrangements * (2 * n_sites + 1) > _MOST_MOVES * len(symmetries):
        raise TooLargeError(
            f"{n_blocks:,} blocks on {n_sites:,} sites have over {_MOST_MOVES:,} moves between "
            "their arrangements, which is the limit"
        )
    return BlocksWorld(Stacks(start, symmetries), start, horizon, end)


def _checked_heights(name: str, heights: Any) -> NDArray[np.int64]:
    given = list(heights) if np.iterable(heights) else []
    if len(given) < 2 or not all(isinstance(h, Integral) and int(h) >= 0 for h in given):
        raise ValueError(f"{name} must be two or more whole numbers from 0, got {heights!r}")
    if not 0 < sum(given) <= _MOST_MOVES:
        raise ValueError(f"{name} must hold 1 to {_MOST_MOVES:,} blocks, got {sum(given):,}")
    return np.array(given, np.int64)
