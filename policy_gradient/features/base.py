"""What every feature set offers to policies and learners, and which games it takes.

Features are sparse. A logit is a sum of a few *terms*, each an entry of one table of weights.
"A hare two cells to the left" is a term. A feature set says which terms each action has, and how
the table follows, linearly, from θ.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from inference.support.arrays import Bools, Floats, Ints, checked_count, offsets, ranges
from inference.support.compiled import kernel
from inference.support.errors import TooLargeError, check_limit
from inference.support.limits import Limits
from klcontrol.model.problem import Problem
from klcontrol.stag_hunt.game import StagHunt
from klcontrol.stag_hunt.grid import MOVES

# Unsigned indices spare numba its check for negative ones.
Indices: TypeAlias = NDArray[np.unsignedinteger[Any]]
Vision: TypeAlias = int | tuple[int, int] | list[int]

N_MOVES = len(MOVES)
MAX_VISION = 20
MAX_WEIGHTS = 20_000_000  # over all time steps
MAX_CENTRALIZED_HUNTERS = 4
MAX_AGENTS = 5000  # finding who bears on whom takes the square of this
_UNORDERED = ("hunters", "walls")


class Terms(NamedTuple):
    """Row ``k`` has the terms ``ids[start[k]:start[k + 1]]``."""

    start: Ints
    ids: Ints  # int32

    def sums(self, table: Floats) -> Floats:
        """Each row's total of ``table`` over its terms."""
        totals = np.empty(len(self.start) - 1)
        sum_rows(self.start, self.ids, table, totals)
        return totals

    def take(self, rows: Ints) -> "Terms":
        """Keep these rows."""
        first = self.start[rows]
        sizes = self.start[rows + 1] - first
        return Terms(offsets(sizes), self.ids[ranges(first, sizes)])

    def matrix(self, n_terms: int) -> Any:
        """How often each row has each term, as a scipy sparse matrix."""
        from scipy.sparse import csr_array

        shape = (len(self.start) - 1, n_terms)
        return csr_array((np.ones(len(self.ids)), self.ids, self.start), shape)


@kernel
def sum_rows(start: Ints, ids: Ints, table: Floats, totals: Floats) -> None:
    """``Terms.sums``, for kernels."""
    for row in range(len(start) - 1):
        total = 0.0
        for k in range(np.uint64(start[row]), np.uint64(start[row + 1])):
            total += table[np.uint32(ids[k])]
        totals[row] = total


@kernel
def spread_rows(start: Ints, ids: Ints, amounts: Floats, table: Floats) -> None:
    """Add each row's amount to ``table`` at its terms: the transpose of ``sum_rows``."""
    for row in range(len(start) - 1):
        amount = amounts[row]
        for k in range(np.uint64(start[row]), np.uint64(start[row + 1])):
            table[np.uint32(ids[k])] += amount


def checked_game(game: object) -> StagHunt:
    """Return the game, or say why a learner cannot play it."""
    if not isinstance(game, StagHunt):
        got = "a general Problem" if isinstance(game, Problem) else type(game).__name__
        hint = f"; use StagHunt.load({game!r})" if isinstance(game, str) else ""
        raise ValueError(
            "these policies play a StagHunt, whose grid and prey their features describe; "
            f"got {got}{hint}"
        )
    if game.uncontrolled:
        raise ValueError("these policies cannot treat uncontrolled agents: they would steer them")
    return game


def checked_vision(vision: object) -> tuple[int, int]:
    """Return the vision radius along rows and along columns."""
    radii = vision if isinstance(vision, tuple | list) else (vision, vision)
    if len(radii) != 2:
        raise ValueError(f"vision must be a radius or a pair (rows, columns), got {vision!r}")
    rows, columns = (checked_count("vision", radius, 0) for radius in radii)
    check_limit("vision", max(rows, columns), MAX_VISION)
    return rows, columns


class Parametrisation(ABC):
    """What the weights θ of a policy mean, on one problem.

    Attributes
    ----------
    name
        What a saved policy calls it.
    independent
        Whether each agent chooses among its own moves, or one controller for all.
    timed
        Whether each time step has a θ of its own.
    """

    name: ClassVar[str]
    independent: ClassVar[bool] = False
    timed: bool = False

    def __init__(
        self, game: Problem, vision: tuple[int, int], limits: Limits | None = None
    ) -> None:
        self.game, self.vision, self.limits = game, vision, limits or Limits()

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        """Whether to prefer it on this problem to the next that the table of learners offers."""
        return True

    @property
    @abstractmethod
    def blocks(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of each run of weights in θ, in order."""

    @cached_property
    def size(self) -> int:
        """How many weights θ has, per time step if ``timed``."""
        return sum(map(math.prod, self.blocks.values()))

    def split(self, theta: Floats) -> dict[str, Floats]:
        """Views of θ's ``blocks``, each in its shape."""
        named, first = {}, 0
        for name, shape in self.blocks.items():
            run = theta[..., first : first + math.prod(shape)]
            named[name], first = run.reshape(*run.shape[:-1], *shape), first + run.shape[-1]
        return named

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.game, self.vision)


class FeatureSet(Parametrisation):
    """Features of the actions that a Markov policy chooses among."""

    @abstractmethod
    def terms(self, states: Ints) -> Terms:
        """The terms of each next joint state; if ``independent``, of each agent's moves."""

    def step_terms(self, before: Ints, states: Ints) -> Terms:
        """The terms of steps. Each state ``before`` has as many next ``states`` as any other."""
        return self.terms(states)

    def allowed(self, t: int, before: Ints, states: Ints) -> Bools | None:
        """Which steps at time ``t`` lead on without anything forbidden; None if all do."""
        return None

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

    def row(self, theta: Floats, t: int) -> int:
        """The row of a timed θ for time ``t``: by the steps left, and the first for any more."""
        return int(max(len(theta) - (self.game.horizon - t), 0))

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


class HuntFeatures(FeatureSet):
    """Features that describe a stag hunt's grid, prey and hunters.

    Attributes
    ----------
    needs
        The keys that another game must share for the weights to keep their meaning.
    """

    game: StagHunt
    needs: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, game: Problem, vision: tuple[int, int], limits: Limits | None = None
    ) -> None:
        super().__init__(checked_game(game), vision, limits)
        self.window = 2 * vision[0] + 1, 2 * vision[1] + 1  # the rows and columns in sight
        if not self.independent and game.n_agents > MAX_CENTRALIZED_HUNTERS:
            raise TooLargeError(
                f"this centralized learner weighs all 5^{game.n_agents} joint moves of "
                f"{game.n_agents} hunters at every step, and takes {MAX_CENTRALIZED_HUNTERS} "
                "hunters at most; use the method natural, or distributed control"
            )
        check_limit("hunters of a learned policy", game.n_agents, MAX_AGENTS)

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
