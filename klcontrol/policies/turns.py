"""One step of a policy, taken an agent at a time.

By the chain rule, p(moves) = Π_i p(move_i | moves before i). A *turn* holds one factor of that for
a batch of rows, and branches into the next agent's. Drawing, listing and searching joint moves are
all walks over turns, so none of them needs the table of all joint moves.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.logspace import log_softmax, log_sum

# Picks moves (batch, agents) from log-probabilities (batch, agents, move), given which rows of the
# batch and which agents those are.
Choose: TypeAlias = Callable[[Floats, slice, slice], Ints]


def given(moves: Ints) -> Choose:
    """Choose these moves, (batch, agent)."""
    return lambda log_probs, rows, agents: moves[rows, agents]


def drawn(uniforms: Floats) -> Choose:
    """Choose at random, spending one uniform number (batch, agent) on each choice."""
    return lambda log_probs, rows, agents: draw(log_probs, uniforms[rows, agents])


def draw(log_probs: Floats, uniforms: Floats) -> Ints:
    """Draw an index along the last axis by inverting the cumulative distribution."""
    # Column by column, because numpy is slow along a short last axis.
    cumulative = list(accumulate(np.moveaxis(np.exp(log_probs), -1, 0)))
    threshold = uniforms * cumulative.pop()
    drawn = np.zeros(threshold.shape, np.int64)
    for so_far in cumulative:
        drawn += so_far <= threshold
    return drawn


def preferring(moves: Ints) -> Choose:
    """Choose these moves (batch, agent), or the likeliest where one is -1 or is never made."""

    def choose(log_probs: Floats, rows: slice, agents: slice) -> Ints:
        wanted = moves[rows, agents]
        possible = (wanted >= 0) & (of_moves(log_probs, np.maximum(wanted, 0)) > -np.inf)
        return np.where(possible, wanted, log_probs.argmax(axis=-1))

    return choose


def of_moves(table: np.ndarray, moves: Ints) -> np.ndarray:
    """Pick from (..., move) the entry of each of ``moves`` (...)."""
    return table.take(np.arange(0, table.size, table.shape[-1]).reshape(moves.shape) + moves)


class Turn(ABC):
    """An agent's ``log_probs`` (row, move), given the moves of those before it."""

    log_probs: Floats

    @abstractmethod
    def then(self, rows: Ints, moves: Ints) -> "Turn":
        """The next agent's turn, after each of ``moves`` in that one of ``rows``."""

    def ceilings(self) -> Floats:
        """After each move, a bound on the log-probability of any moves of all later agents."""
        return np.zeros(self.log_probs.shape)

    def carried(self, rows: Ints, moves: Ints) -> Floats | None:
        """After the last agent's moves, a row for each that saves the next step's turn work."""
        return None


class IndependentTurn(Turn):
    """Reads ``rows`` of a table (batch, agent, move), from its first agent on."""

    def __init__(self, table: Floats, rows: Ints) -> None:
        self._table, self._rows, self.log_probs = table, rows, table[rows, 0]

    def then(self, rows: Ints, moves: Ints) -> Turn:
        return IndependentTurn(self._table[:, 1:], self._rows[rows])

    def ceilings(self) -> Floats:
        best = self._table[:, 1:].max(axis=2).sum(axis=1)
        return np.broadcast_to(best[self._rows, None], self.log_probs.shape)


class JointTurn(Turn):
    """Reads a table (row, joint move) of the agents from this one on."""

    def __init__(self, table: Floats, n_moves: int) -> None:
        self._table = table.reshape(len(table), n_moves, -1)
        self._totals = log_sum(self._table)
        self.log_probs = log_softmax(self._totals)

    def then(self, rows: Ints, moves: Ints) -> Turn:
        return JointTurn(self._table[rows, moves], self._table.shape[1])

    def ceilings(self) -> Floats:
        return np.asarray(self._table.max(axis=2) - np.nan_to_num(self._totals, neginf=0.0))


# Decides a whole step in some rows of the batch: moves (row, agent), and (row, agent, move).
Decide: TypeAlias = Callable[[Ints, Choose], tuple[Ints, Floats]]


class RedecidedTurn(Turn):
    """For a policy that only decides whole steps. It decides again where a row leaves the plan."""

    def __init__(self, decide: Decide, rows: Ints, plan: Ints, table: Floats, agent: int) -> None:
        self._decide, self._rows, self._plan, self._table = decide, rows, plan, table
        self._agent, self.log_probs = agent, table[:, agent]

    @classmethod
    def first(cls, decide: Decide, guess: Ints) -> "RedecidedTurn":
        rows = np.arange(len(guess))
        return cls(decide, rows, *decide(rows, preferring(guess)), 0)

    def then(self, rows: Ints, moves: Ints) -> Turn:
        origins, plan, table = self._rows[rows], self._plan[rows], self._table[rows]
        if (left := plan[:, self._agent] != moves).any():
            plan[:, self._agent] = moves
            plan[left], table[left] = self._decide(origins[left], preferring(plan[left]))
        return RedecidedTurn(self._decide, origins, plan, table, self._agent + 1)


def take_turns(turn: Turn, choose: Choose, rows: slice, moves: Ints, log_probs: Floats) -> Turn:
    """Fill in ``rows`` of what ``Policy.decide`` returns. Returns the last agent's turn."""
    every = np.arange(len(turn.log_probs))
    for agent in range(moves.shape[1]):
        turn = turn.then(every, moves[rows, agent - 1]) if agent else turn
        one = slice(agent, agent + 1)
        log_probs[rows, agent] = turn.log_probs
        moves[rows, one] = choose(log_probs[rows, one], rows, one)
    return turn


class JointMoves(NamedTuple):
    """Joint moves (move, agent), and for each its row of the batch and its log-probability."""

    origins: Ints
    moves: Ints
    log_probs: Floats
    carried: Floats | None


def possible_moves(turn: Turn, n_agents: int, most: float) -> JointMoves | None:
    """List the joint moves that have a chance; None if they are more than ``most``."""
    origins, totals = np.arange(len(turn.log_probs)), np.zeros(len(turn.log_probs))
    made = np.empty((len(origins), 0), np.int64)
    for agent in range(n_agents):
        rows, moves = np.nonzero(turn.log_probs > -np.inf)
        if len(rows) > most:
            return None
        origins, totals = origins[rows], totals[rows] + turn.log_probs[rows, moves]
        made = np.column_stack([made[rows], moves])
        turn = turn.then(rows, moves) if agent + 1 < n_agents else turn
    return JointMoves(origins, made, totals, turn.carried(rows, moves))
