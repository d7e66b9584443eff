"""The features of the thesis's learners.

The thesis's vector is concat(φ(x′), φ(x)). The φ(x) half is the same for every move and cancels
in the softmax, so only φ(x′) is kept: 14 weights on ``duo``, and 34 under distributed control.
"""

import math
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, read_only
from inference.support.compiled import kernel
from klcontrol.model.problem import Problem
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.base import (
    N_MOVES,
    HuntFeatures,
    Terms,
    Vision,
    checked_game,
    checked_vision,
)
from policy_gradient.features.sight import window_terms

RBF_OVERLAP = 3.0  # the thesis gives none; this makes σ two thirds of the spacing


@lru_cache(maxsize=64)
def radial_basis(length: int) -> Floats:
    """The thesis's Gaussians along an axis of that many cells, as (cell, function)."""
    count = max(round(math.sqrt(length)), 3)
    spacing = (length - 1) / count
    gaps = np.arange(length)[:, None] - (np.arange(count) + 0.5) * spacing
    width = spacing * (1 + RBF_OVERLAP) / 6 or 1.0  # an axis of one cell has no spacing
    return read_only(np.exp(-0.5 * (gaps / width) ** 2))


def _on_cells(weights: Floats, shape: tuple[int, int]) -> Floats:
    """What a hunter on each cell adds to a logit, given the weights of the radial functions."""
    down, across = map(radial_basis, shape)
    return np.ravel(down.dot(weights.reshape(down.shape[1], -1)).dot(across.T))


def _on_functions(amounts: Floats, shape: tuple[int, int]) -> Floats:
    """The transpose of ``_on_cells``."""
    down, across = map(radial_basis, shape)
    return np.ravel(down.T.dot(amounts.reshape(shape)).dot(across))


def _radial_shape(shape: tuple[int, int]) -> tuple[int, ...]:
    return tuple(radial_basis(length).shape[1] for length in shape)


class GridFeatures(HuntFeatures):
    """Centralized: which prey are caught, and radial functions summed over the hunters."""

    name = "grid"
    independent = False
    needs = ("shape", "hares", "stags")

    @property
    def blocks(self) -> dict[str, tuple[int, ...]]:
        game = self.game
        prey = {"hares": (len(game.hares),), "stags": (len(game.stags),)}
        return {**prey, "hunters": _radial_shape(game.shape)}

    @cached_property
    def _prey(self) -> tuple[Ints, Ints]:
        """The prey on each cell, or -1, and the hunters that it takes to catch each prey."""
        game = self.game
        prey_at = np.full(game.shape, -1, np.int32)
        for prey, cell in enumerate((*game.hares, *game.stags)):
            prey_at[cell] = prey
        return prey_at.ravel(), np.repeat([1, game.quorum], [len(game.hares), len(game.stags)])

    @cached_property
    def n_terms(self) -> int:
        return sum(map(len, self._prey))

    def terms(self, states: Ints) -> Terms:
        start, index = np.zeros(len(states) + 1, np.int64), np.empty(2 * states.size, np.int32)
        _grid_terms(states, *self._prey, start, index)
        return Terms(start, index[: start[-1]])

    def expand(self, theta: Floats) -> Floats:
        n_prey = len(self._prey[1])
        return np.concatenate([theta[:n_prey], _on_cells(theta[n_prey:], self.game.shape)])

    def contract(self, amounts: Floats) -> Floats:
        n_prey = len(self._prey[1])
        return np.concatenate([amounts[:n_prey], _on_functions(amounts[n_prey:], self.game.shape)])


@kernel
def _grid_terms(states: Ints, prey_at: Ints, quorums: Ints, start: Ints, index: Ints) -> None:
    end = 0
    for row in range(len(states)):
        for hunter in range(states.shape[1]):
            cell = states[row, hunter]
            index[end] = len(quorums) + cell
            end += 1
            if prey_at[cell] >= 0:
                heads = 1
                for earlier in range(hunter):
                    heads += states[row, earlier] == cell
                # The hunter who completes the quorum sets the indicator.
                if heads == quorums[prey_at[cell]]:
                    index[end] = prey_at[cell]
                    end += 1
        start[row + 1] = end


class WindowFeatures(HuntFeatures):
    """Distributed: the prey (hare 1, stag 2) and the other hunters around a candidate cell."""

    name = "window"
    independent = True

    @property
    def blocks(self) -> dict[str, tuple[int, ...]]:
        return {"prey": self.window, "hunters": _radial_shape(self.window)}

    @cached_property
    def n_terms(self) -> int:
        return 3 * math.prod(self.window)

    def terms(self, states: Ints) -> Terms:
        return window_terms(self.game, self.vision, states)

    def expand(self, theta: Floats) -> Floats:
        prey = theta[: math.prod(self.window)]
        return np.concatenate([prey, 2 * prey, _on_cells(theta[len(prey) :], self.window)])

    def contract(self, amounts: Floats) -> Floats:
        hares, stags, hunters = amounts.reshape(3, -1)
        return np.concatenate([hares + 2 * stags, _on_functions(hunters, self.window)])


def centralized_features(game: StagHunt, states: ArrayLike) -> Floats:
    """The thesis's features of joint states (n, hunter), as (n, feature).

    They are an indicator for each hare and each stag that is caught, in the game's order, and then
    the radial functions, row by row, summed over the hunters.
    """
    return GridFeatures(checked_game(game), (0, 0)).dense(Problem._state_numbers(game, states))


def distributed_features(game: StagHunt, states: ArrayLike, vision: Vision = 2) -> Floats:
    """The thesis's features of each hunter's candidate next cell, as (n, hunter, move, feature).

    They are the window around that cell, row by row (hare 1, stag 2), and then the radial functions
    summed over the other hunters in the window, where they stand. A blocked move stays in place.
    """
    features = WindowFeatures(checked_game(game), checked_vision(vision))
    checked = Problem._state_numbers(game, states)
    return features.dense(checked).reshape(*checked.shape, N_MOVES, features.size)
