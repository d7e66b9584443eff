"""The most probable joint move, by branch and bound over the agents' moves.

Joint moves whose log-probabilities lie within ``TIE`` of the best tie. ``ranks`` (agent, move)
then decides: the lowest rank wins, and agent 0 counts first.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from klcontrol.policies.turns import Turn

TIE = 1e-9  # equal probabilities that were summed in different orders differ by less

# Given the moves of the first agents: for each move of the next, an upper bound on the log weight
# of any joint move that begins so. For the last agent it is the log weight itself.
Bounds: TypeAlias = Callable[[tuple[int, ...]], Floats]


class Found(NamedTuple):
    """Joint moves (..., agent), and whether the first is certified to be the most probable."""

    moves: Ints
    certified: bool


def tied(log_probs: Floats) -> Bools:
    """Along the last axis, the entries that tie for the best."""
    return np.asarray(log_probs >= log_probs.max(axis=-1, keepdims=True) - TIE)


def best_listed(moves: Ints, log_probs: Floats, ranks: Ints) -> Ints:
    """The most probable of the joint ``moves`` (candidate, agent)."""
    best = moves[tied(log_probs)]
    return np.asarray(best[np.lexsort(ranks[np.arange(len(ranks)), best].T[::-1])[0]])


def likeliest_moves(turn: Turn, row: int, ranks: Ints, width: int) -> tuple[Ints, Floats, bool]:
    """Search a row breadth first, for a policy that is best asked about many branches at once.

    At each agent, the ``width`` branches with the highest bounds are kept. Returns the joint moves
    (candidate, agent) that are left, their log-probabilities, and whether the best is among them.
    """
    rows, totals, made, dropped = np.array([row]), np.zeros(1), np.empty((1, 0), np.int64), -np.inf
    for agent, order in enumerate(np.argsort(ranks)):
        sums = (totals[:, None] + turn.log_probs[rows][:, order]).ravel()
        bounds = sums + turn.ceilings()[rows][:, order].ravel()
        # Branches stay in the order of their ranks, so that of those that tie, the first are kept.
        by_bound = np.argsort(np.round((bounds.max() - bounds) / TIE), kind="stable")
        dropped = max(dropped, bounds[by_bound[width:]].max(initial=-np.inf))
        kept = np.sort(by_bound[: min(width, np.count_nonzero(sums > -np.inf))])
        parents, moves, totals = kept // len(order), order[kept % len(order)], sums[kept]
        made = np.column_stack([made[parents], moves])
        if agent + 1 < len(ranks):
            turn, rows = turn.then(rows[parents], moves), np.arange(len(kept))
    return made, totals, bool(dropped < totals.max() - TIE)


def best_move(bounds: Bounds, ranks: Ints, budget: float, agents: Ints | None = None) -> Found:
    """Search depth first, until a joint move is found and ``bounds`` was asked ``budget`` times.

    ``agents`` are those searched, in that order; by default, all in their own order.
    """
    agents = np.arange(len(ranks)) if agents is None else agents
    rank_of, by_number = ranks[agents].tolist(), np.argsort(agents).tolist()

    def least_ranks(moves: tuple[int, ...]) -> list[int]:
        return [rank_of[k][moves[k]] if k < len(moves) else 0 for k in by_number]

    best: tuple[int, ...] = ()
    record, asked, stack = -np.inf, 0, [(np.inf, best)]
    while stack:
        bound, moves = stack.pop()
        if bound < record - TIE:
            continue
        if bound <= record + TIE and least_ranks(moves) >= least_ranks(best):
            continue
        if len(moves) == len(agents):
            record, best = max(record, bound), moves
            continue
        if best and asked >= budget:
            return Found(np.array(best), False)
        asked, following, rank = asked + 1, bounds(moves).tolist(), rank_of[len(moves)]
        top = max(following) - TIE
        for move in sorted(range(len(rank)), key=lambda m: (min(following[m], top), -rank[m])):
            if following[move] > -np.inf:
                stack.append((following[move], (*moves, move)))
    return Found(np.array(best), True)
