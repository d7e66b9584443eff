"""Whether p* makes a move, told without its probabilities: it does if some allowed path does.

A *detour* is an allowed path in which one agent goes its own way, while the others keep to theirs.
To find one is proof. To find none is proof too, unless what is forbidden ties agents together.
"""

from typing import NamedTuple

import numpy as np

from comparisons.grading.methods.answers import OwnMoves, chain_log_steps, legal_moves
from inference.support.arrays import Bools, Ints, batches
from klcontrol.model.problem import Problem
from klcontrol.policies.chains import ChainPolicy


class Strays(NamedTuple):
    """Agents that have each left a path of their own ``row``, and the states that they are in."""

    rows: Ints
    agents: Ints
    states: Ints


class Move(NamedTuple):
    t: int
    row: int
    agent: int
    state: int
    move: int


def forbids_jointly(problem: Problem) -> bool:
    """Whether an agent's way may be barred by where the others are."""
    payoffs = problem.payoffs
    return bool(payoffs.separations) or any(np.isinf(t.values).any() for t in payoffs.tables)


def missed_by_chains(policy: ChainPolicy, problem: Problem, paths: Ints) -> Move | None:
    """Find a move of p*'s that the chains never make, on detours from these allowed paths."""
    paths = paths if forbids_jointly(problem) else paths[:1]
    rows, agents = np.indices((len(paths), problem.n_agents)).reshape(2, -1)
    strays = Strays(rows, agents, problem.starts[agents])
    for t in range(problem.horizon):
        moves, allowed = _moves(problem, paths, t, strays)
        never = chain_log_steps(policy, t, strays.agents, strays.states, moves) == -np.inf
        if found := _first_to_finish(problem, paths, t, strays, moves, allowed & never):
            return found
        strays = _arrivals(problem, strays, moves, np.flatnonzero(allowed & ~never))[0]
    return None


def missed_at(problem: Problem, paths: Ints, t: int, never: Bools) -> Move | None:
    """Find a move of p*'s among those that are ``never`` (path, agent, move) made at time ``t``."""
    rows, agents = np.nonzero(never.any(axis=2))
    strays = Strays(rows, agents, paths[rows, t, agents])
    moves, allowed = _moves(problem, paths, t, strays)
    chosen = allowed & never[rows[moves.source], agents[moves.source], moves.move]
    return _first_to_finish(problem, paths, t, strays, moves, chosen)


def _moves(problem: Problem, paths: Ints, t: int, strays: Strays) -> tuple[OwnMoves, Bools]:
    """The strays' legal moves at time ``t``, and which of them are not forbidden."""
    moves = legal_moves(problem, strays.agents, strays.states)
    allowed = np.ones(len(moves.source), np.bool_)
    for part in batches(len(allowed) * problem.payoffs.forbids, 4 * problem.n_agents):
        rows, agents, states = (column[moves.source[part]] for column in strays)
        before, after, each = paths[rows, t], paths[rows, t + 1], np.arange(len(rows))
        before[each, agents], after[each, agents] = states, moves.target[part]
        allowed[part] = problem.payoffs.total(t + 1, after, before) > -np.inf
    return moves, allowed


def _arrivals(problem: Problem, strays: Strays, moves: OwnMoves, made: Ints) -> tuple[Strays, Ints]:
    """Where the moves that are ``made`` lead, each place once, and one move that leads there."""
    rows, agents = strays.rows[moves.source], strays.agents[moves.source]
    keys = (rows * problem.n_agents + agents) * problem.dynamics.n_states.max() + moves.target
    made = made[np.unique(keys[made], return_index=True)[1]]
    return Strays(rows[made], agents[made], moves.target[made]), made


def _first_to_finish(
    problem: Problem, paths: Ints, t: int, strays: Strays, moves: OwnMoves, chosen: Bools
) -> Move | None:
    """One of the ``chosen`` moves after which its agent can go on to the horizon."""
    going, firsts = _arrivals(problem, strays, moves, np.flatnonzero(chosen))
    for later in range(t + 1, problem.horizon if problem.payoffs.forbids else 0):
        if not len(firsts):
            break
        onward, allowed = _moves(problem, paths, later, going)
        going, made = _arrivals(problem, going, onward, np.flatnonzero(allowed))
        firsts = firsts[onward.source[made]]
    if not len(firsts):
        return None
    row, agent, state = (int(column[moves.source[firsts[0]]]) for column in strays)
    return Move(t, row, agent, state, int(moves.move[firsts[0]]))
