"""A policy's moves in many states: asked for a batch at a time, and no wider than the rows are.

One full row of the dynamics makes ``log_moves`` that wide in every state. A callable has to answer
so, but built-in policies are read along the moves that exist.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints, batches, offsets, ranges
from inference.support.logspace import log_softmax
from klcontrol.model.joint_states import JointSpace, joint_move_rewards, joint_sums
from klcontrol.model.problem import Problem
from klcontrol.policies.chains import ChainPolicy, PassivePolicy
from klcontrol.policies.protocol import Policy
from klcontrol.policies.users.callables import STATE_ENTRIES
from klcontrol.solvers.exact.policy import OptimalPolicy

_NARROWER = 4  # reading along the moves pays where it leaves this much less of a table


class OwnMoves(NamedTuple):
    """The legal moves from a list of pairs of an agent and a state, in order."""

    source: Ints  # the pair
    move: Ints
    target: Ints
    log_passive: Floats


class Answer(NamedTuple):
    """Log-probabilities (state, agent, move), or (state, 1, joint move) in base ``width``."""

    numbers: Ints
    states: Ints
    table: Floats
    width: int


def row_widths(problem: Problem, agents: Ints, states: Ints) -> Ints:
    rows, row_start = states + problem.dynamics.first_row[agents], problem.dynamics.row_start
    return np.asarray(row_start[rows + 1] - row_start[rows])


def legal_moves(problem: Problem, agents: Ints, states: Ints) -> OwnMoves:
    dynamics, widths = problem.dynamics, row_widths(problem, agents, states)
    first = dynamics.row_start[states + dynamics.first_row[agents]]
    entries = ranges(first, widths)
    legal = dynamics.log_passive[entries] > -np.inf
    source, entries = np.arange(len(states)).repeat(widths)[legal], entries[legal]
    targets = dynamics.targets[entries].astype(np.int64)
    return OwnMoves(source, entries - first[source], targets, dynamics.log_passive[entries])


def chain_log_steps(
    policy: ChainPolicy, t: int, agents: Ints, states: Ints, moves: OwnMoves
) -> Floats:
    """The log-probability of each of ``moves``, read off the chains' edges. Off them, it is q's."""
    if isinstance(policy, PassivePolicy):
        return moves.log_passive
    nodes = policy.reach.find(t, states, agents)[moves.source]
    ordinal = np.arange(len(nodes)) - offsets(np.bincount(moves.source))[moves.source]
    found = policy.log_steps.take(policy.reach.first_edge[nodes] + ordinal, mode="clip")
    return np.where(nodes >= 0, found, moves.log_passive)


def is_its_edges(policy: ChainPolicy) -> bool:
    """Whether ``chain_log_steps`` holds everywhere. A table has moves of its own off its paths."""
    return type(policy).log_moves in (ChainPolicy.log_moves, PassivePolicy.log_moves)


def reads_narrowly(policy: Policy, anywhere: bool) -> bool:
    if policy.problem.uncontrolled:  # p*'s means over chance are taken at full width
        return False
    if isinstance(policy, ChainPolicy):
        return not anywhere or is_its_edges(policy)
    return isinstance(policy, OptimalPolicy)


def answers(
    policy: Policy, space: JointSpace, t: int, numbers: Ints, *, anywhere: bool = False
) -> Iterator[Answer]:
    """Ask about these joint states. Unless ``anywhere``, the policy gets to them from the start."""
    problem, agents = space.problem, np.arange(space.problem.n_agents)
    n_moves, n_agents = problem.n_moves, problem.n_agents
    for part in batches(len(numbers), STATE_ENTRIES):
        states = space.states(t, some := numbers[part])
        groups: list[tuple[int, Ints | slice]] = [(n_moves, slice(None))]
        if reads_narrowly(policy, anywhere) and n_moves > 2 * _NARROWER:
            widths = 2 ** np.ceil(np.log2(row_widths(problem, agents, states).max(axis=1)))
            widths[widths * _NARROWER > n_moves] = n_moves
            groups = [(int(w), np.flatnonzero(widths == w)) for w in np.unique(widths)]
        for width, group in groups:
            own_numbers, own_states = some[group], states[group]
            size = width * n_agents if policy.independent else width**n_agents
            listed = width**n_agents // (
                1 if problem.payoffs.on_moves or problem.uncontrolled else 8
            )
            for rows in batches(len(own_states), max(2 * size, listed)):
                asked = own_states[rows]
                narrow = width < n_moves
                table = _narrowly(policy, t, asked, width) if narrow else policy.log_moves(t, asked)
                table = np.require(table, np.float64, ["C", "W"])
                table = table.reshape(len(asked), n_agents if policy.independent else 1, -1)
                yield Answer(own_numbers[rows], asked, table, width)


def move_rewards(problem: Problem, t: int, answer: Answer) -> Floats:
    """What each joint move pays on its way, (state, joint move); no columns if none is paid."""
    states, width = answer.states, answer.width
    if not problem.payoffs.on_moves:
        return np.empty((len(states), 0))
    moves = legal_moves(problem, np.tile(np.arange(problem.n_agents), len(states)), states.ravel())
    targets = states[..., None].repeat(width, axis=2)
    targets.flat[moves.source * width + moves.move] = moves.target
    return np.ascontiguousarray(joint_move_rewards(problem, t + 1, states, targets))


def _narrowly(policy: Policy, t: int, states: Ints, width: int) -> Floats:
    """``log_moves``, as if no row had more than ``width`` moves."""
    n_agents = states.shape[1]
    agents = np.tile(np.arange(n_agents), len(states))
    moves = legal_moves(policy.problem, agents, states.ravel())
    table, at = np.full((*states.shape, width), -np.inf), moves.source * width + moves.move
    if isinstance(policy, ChainPolicy):
        table.flat[at] = chain_log_steps(policy, t, agents, states.ravel(), moves)
        return table
    assert isinstance(policy, OptimalPolicy)
    table.flat[at] = moves.log_passive
    table = joint_sums(table).copy()
    rows, joint_moves = np.nonzero(table > -np.inf)
    own = np.stack(np.unravel_index(joint_moves, [width] * n_agents), axis=1)
    arrivals = policy.problem.passive.step(states[rows], own)
    table[rows, joint_moves] += policy.arrival_values(t + 1, arrivals, states[rows])
    return log_softmax(table)
