"""A plan for the exact solution: its price, and what each way of solving must answer."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from inference.exact.planning.priced import Priced
from inference.support.arrays import Floats, Ints
from inference.support.limits import Limits
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import Choose

KEPT_BYTES = 2**25  # tables are kept for every λ of a sweep up to this size in all
_Tables = TypeVar("_Tables")


class Plan(Priced):
    """How a problem would be solved exactly, and at what price.

    Attributes
    ----------
    order_name
        ``"joint states"`` for the backward recursion, or else the kind of elimination order that
        was cheapest for the junction tree; ``order`` lists the variables.
    largest_clique
        The most terms in one step.
    work
        The time of one pass, in units of one term summed in logarithms (about 2 ns on two
        cores). log Z takes one pass, the marginals two or three more.
    memory, memory_limit, fits
        The bytes that solving takes at most, those it may take, and whether both memory and
        work are within their limits.
    slices
        How many runs log Z is cut into, to stay within the memory limit.
    """

    advice = (
        'raise the limit, estimate with method="monte-carlo", or bracket log Z with '
        "klcontrol.bounds"
    )
    order_name = "none found"
    largest_clique = work = memory = math.inf

    def __init__(self, problem: Problem, limits: Limits, reason: str = "") -> None:
        self.problem, self.limits, self._reason = problem, limits, reason
        self._by_lam: dict[float, Any] = {}

    def _why_unpriced(self) -> str:
        return self._reason or super()._why_unpriced()

    @property
    def order(self) -> list[tuple[Any, ...]]:
        """The variables in the order of elimination, named as in ``factor_graph``."""
        return []

    def _title(self) -> str:
        return f"Plan for {self.problem!r}"

    # What follows is for the solver. A plan starts from a batch of joint states at some time.

    @property
    def largest_reward(self) -> float:
        """The most, in size, that one term of the rewards pays."""
        raise NotImplementedError

    def log_totals(self, lam: float) -> Floats:
        """V at each of the starts: the log of the total weight of what follows."""
        raise NotImplementedError

    def first_moves(self, lam: float, choose: Choose | None) -> tuple[Ints, Floats]:
        """``Policy.decide`` at the starts. Without ``choose``, each agent's own moves."""
        raise NotImplementedError

    def draw_paths(self, lam: float, n: int, rng: np.random.Generator | None) -> Ints:
        """Paths of states (n, T+1, agent) from p*. Without ``rng``, the most probable one."""
        raise NotImplementedError

    def shortcut(
        self, lam: float, t: int, states: Ints, agents: Ints | None = None
    ) -> "Plan | None":
        """A plan of two steps that stands for the rest of the game, if there is one."""
        return None

    @property
    def _held_bytes(self) -> float:
        """What the tables of one λ may keep."""
        raise NotImplementedError

    def _tables_at(self, lam: float, make: Callable[[], _Tables]) -> _Tables:
        """The tables at λ. Those of other λ are kept only while they are small."""
        if (found := self._by_lam.get(lam)) is None:
            self._make_room(KEPT_BYTES)
            found = self._by_lam[lam] = make()
        return found

    def _make_room(self, room: float) -> None:
        """Drop the tables that are kept, if one set more would pass ``room``."""
        if (len(self._by_lam) + 1) * self._held_bytes > room:
            self._by_lam = {}

    def is_solved(self, lam: float) -> bool:
        """Whether the tables at λ are at hand."""
        return lam in self._by_lam

    def release(self) -> None:
        """Make way for other work of this size. Tables are computed again when next needed."""
        if self._by_lam and self._held_bytes > KEPT_BYTES:
            self._by_lam = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_by_lam": {}}
