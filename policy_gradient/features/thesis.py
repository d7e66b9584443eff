"""The thesis's features, and what every feature set offers to policies and learners.

The thesis's vector is concat(φ(x′), φ(x)). The φ(x) half is the same for every move and cancels
in the softmax, so only φ(x′) is kept: 14 weights on ``duo``, and 34 under distributed control.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from typing import ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, checked_count, read_only
from inference.support.compiled import kernel
from inference.support.errors import TooLargeError
from klcontrol.model.problem import Problem
from klcontrol.stag_hunt.game import StagHunt
from klcontrol.stag_hunt.grid import MOVES
from policy_gradient.features.sight import window_shape, window_terms
from policy_gradient.features.terms import Terms

Vision: TypeAlias = int | tuple[int, int] | list[int]

N_MOVES = len(MOVES)
RBF_OVERLAP = 3.0
MAX_VISION = 20
MAX_CENTRALIZED_HUNTERS = 4
MAX_DISTRIBUTED_HUNTERS = 5000  # each looks for all the others
_UNORDERED = ("hunters", "walls")


def checked_game(game: object) -> StagHunt:
    """Return the game, or say why a learner cannot play it."""
    if not isinstance(game, StagHunt):
        got = "a general Problem" if isinstance(game, Problem) else type(game).__name__
        hint = f"; use StagHunt.load({game!r})" if isinstance(game, str) else ""
        raise ValueError(
            "learned policies play a StagHunt, whose grid and prey their features describe; "
            f"got {got}{hint}"
        )
    return game


def checked_vision(vision: object) -> tuple[int, int]:
    """Return the vision radius along rows and along columns."""
    radii = vision if isinstance(vision, tuple | list) else (vision, vision)
    if len(radii) != 2:
        raise ValueError(f"vision must be a radius or a pair (rows, columns), got {vision!r}")
    rows, columns = (checked_count("vision", radius, 0) for radius in radii)
    if max(rows, columns) > MAX_VISION:
        raise TooLargeError(f"vision is at most {MAX_VISION}, got {vision!r}")
    return rows, columns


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


class FeatureSet(ABC):
    """Features of the options that a policy chooses among, on one game.

    Attributes
    ----------
    name
        What a saved policy calls this set.
    independent
        Whether each hunter chooses among its 5 moves, or one controller among all joint moves.
    timed
        Whether each time step has a θ of its own.
    needs
        The keys that another game must share for the weights to keep their meaning.
    """

    name: ClassVar[str]
    independent: ClassVar[bool]
    timed: ClassVar[bool] = False
    needs: ClassVar[tuple[str, ...]] = ()

    def __init__(self, game: StagHunt, vision: tuple[int, int]) -> None:
        self.game, self.vision = game, vision
        if not self.independent and game.n_agents > MAX_CENTRALIZED_HUNTERS:
            raise TooLargeError(
                f"a centralized learner weighs all 5^{game.n_agents} joint moves of "
                f"{game.n_agents} hunters at every step, and takes {MAX_CENTRALIZED_HUNTERS} "
                "hunters at most; use distributed control"
            )
        if game.n_agents > MAX_DISTRIBUTED_HUNTERS:
            raise TooLargeError(
                f"a learned policy takes {MAX_DISTRIBUTED_HUNTERS:,} hunters at most, "
                f"got {game.n_agents:,}"
            )

    @property
    @abstractmethod
    def blocks(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of each run of weights in θ, in order."""

    @abstractmethod
    def terms(self, states: Ints) -> Terms:
        """The terms of each next joint state; if ``independent``, of each hunter's 5 moves."""

    def on(self, game: object) -> Self:
        """Return these features on another game, or say why their meaning would change."""
        other = checked_game(game)
        for key in self.needs:
            ours, theirs = getattr(self.game, key), getattr(other, key)
            same = sorted(ours) == sorted(theirs) if key in _UNORDERED else ours == theirs
            if not same:
                raise ValueError(
                    f"a centralized policy is tied to its game: it was made for {key} = "
                    f"{ours!r:.80}, and this game has {theirs!r:.80}; a distributed policy plays "
                    "any game"
                )
        return type(self)(other, self.vision)

    @cached_property
    def size(self) -> int:
        """How many weights θ has, per time step if ``timed``."""
        return sum(map(math.prod, self.blocks.values()))

    @cached_property
    def n_terms(self) -> int:
        """The length of the table of terms."""
        return self.size

    def expand(self, theta: Floats) -> Floats:
        """The weight of every term."""
        return theta

    def contract(self, amounts: Floats) -> Floats:
        """Turn amounts per term into amounts per feature: the transpose of ``expand``."""
        return amounts

    def split(self, theta: Floats) -> dict[str, Floats]:
        """Views of θ's ``blocks``, each in its shape."""
        named, first = {}, 0
        for name, shape in self.blocks.items():
            run = theta[..., first : first + math.prod(shape)]
            named[name], first = run.reshape(*run.shape[:-1], *shape), first + run.shape[-1]
        return named

    def tables(self, theta: Floats) -> list[Floats]:
        """The weight of every term at each time step.

        Rows of a timed θ are matched by the steps that are left; the first serves for any more.
        """
        horizon = self.game.horizon
        if not self.timed:
            return [self.expand(theta)] * horizon
        return [self.expand(theta[max(len(theta) - left, 0)]) for left in range(horizon, 0, -1)]

    def basis(self, terms: Terms) -> tuple[Terms, Floats]:
        """Number the terms in use from 0, and return each one's feature vector with them."""
        used, ids = np.unique(terms.ids, return_inverse=True)
        vectors = np.zeros((len(used), self.size))
        for row, term in enumerate(used):
            vectors[row] = self.contract(np.eye(1, self.n_terms, term)[0])
        return Terms(terms.start, ids.astype(np.int32)), vectors

    def dense(self, states: Ints) -> Floats:
        """The feature vector of each row of ``terms(states)``."""
        terms, vectors = self.basis(self.terms(states))
        return np.asarray(terms.matrix(len(vectors)) @ vectors)


class GridFeatures(FeatureSet):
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


class WindowFeatures(FeatureSet):
    """Distributed: the prey (hare 1, stag 2) and the other hunters around a candidate cell."""

    name = "window"
    independent = True

    @cached_property
    def window(self) -> tuple[int, int]:
        """The rows and columns that a hunter sees."""
        return window_shape(self.vision)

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


def _checked_states(game: StagHunt, states: ArrayLike) -> Ints:
    given = np.asarray(states)
    if given.ndim != 2 or given.shape[1] != game.n_agents or given.dtype.kind not in "iu":
        raise ValueError(
            f"states must be cell numbers (row × columns + column) in shape (n, {game.n_agents}), "
            f"got {given.dtype} in shape {given.shape}"
        )
    return Problem.to_states(game, given)


def centralized_features(game: StagHunt, states: ArrayLike) -> Floats:
    """The thesis's features of joint states (n, hunter), as (n, feature).

    They are an indicator for each hare and each stag that is caught, in the game's order, and then
    the radial functions, row by row, summed over the hunters.
    """
    return GridFeatures(checked_game(game), (0, 0)).dense(_checked_states(game, states))


def distributed_features(game: StagHunt, states: ArrayLike, vision: Vision = 2) -> Floats:
    """The thesis's features of each hunter's candidate next cell, as (n, hunter, move, feature).

    They are the window around that cell, row by row (hare 1, stag 2), and then the radial functions
    summed over the other hunters in the window, where they stand. A blocked move stays in place.
    """
    features = WindowFeatures(checked_game(game), checked_vision(vision))
    checked = _checked_states(game, states)
    return features.dense(checked).reshape(*checked.shape, N_MOVES, features.size)
