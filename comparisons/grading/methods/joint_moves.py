"""Kernels over the legal joint moves of each state in an ``Answer``, and what they cost."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from comparisons.grading.methods.answers import Answer, legal_moves, reads_narrowly
from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import in_threads, kernel, subkernel, thread_count
from inference.support.logspace import exp_in_place
from klcontrol.model.joint_states import JointSpace
from klcontrol.policies.autoregressive import AutoregressivePolicy
from klcontrol.policies.protocol import MAX_JOINT_MOVES, Policy

# Work is priced in rough nanoseconds, but from sizes alone, so that no result depends on a clock.
AFFORDABLE_WORK = 5e9
_STATE_PRICE, _ENTRY_PRICE, _STEP_PRICE = 500, 25, 2e5  # of asking a policy
_DRAW_PRICE = 60  # of each of an agent's moves, in a sampled step
_PAID_PRICE = 5  # of tabulating what a joint move pays on its way
_THREADED_TERMS = 200_000  # a smaller batch is over before threads have started
_u = np.uint64


class Layout(NamedTuple):
    """The dynamics, and the numbering of the joint states that a step arrives at."""

    first_row: Ints
    row_start: Ints
    targets: Ints
    log_passive: Floats
    place_of: Ints
    strides: Ints


def layout_of(space: JointSpace, t: int) -> Layout:
    """For the step taken at time ``t``."""
    first_row, _, row_start, targets, log_passive = space.problem.dynamics
    return Layout(first_row, row_start, targets, log_passive, space.place_of, space.strides(t + 1))


def pass_work(
    policy: Policy, space: JointSpace, move_price: float, *, anywhere: bool = False
) -> float:
    """The work of asking about every state of the space, and going through its joint moves."""
    if space.counts[-1] == np.inf:
        return np.inf
    counts = space.counts[space.now : -1]
    moves = legal_moves(space.problem, space.row_agent, space.row_state)
    degrees = np.bincount(space.row_agent[moves.source]) / space.shapes[-1]
    width = float(degrees.sum() if policy.independent else degrees.prod())
    if not reads_narrowly(policy, anywhere) or space.problem.n_moves < 2 * degrees.max():
        width = policy.table_width
    questions = 1 + degrees.cumprod()[:-1].sum() * isinstance(policy, AutoregressivePolicy)
    move_price += _PAID_PRICE * (
        space.problem.payoffs.on_moves + 4 * bool(space.problem.uncontrolled)
    )
    each = _STATE_PRICE * questions + _ENTRY_PRICE * width + move_price * degrees.prod()
    return float(counts.sum() * each + _STEP_PRICE * len(counts))


def sampling_work(policy: Policy, steps: float) -> float:
    """The work of so many steps of single episodes."""
    n_agents, n_moves = policy.problem.n_agents, policy.problem.n_moves
    questions = n_agents if isinstance(policy, AutoregressivePolicy) else 1
    tabled = questions == 1 and n_moves ** min(n_agents, 64) <= MAX_JOINT_MOVES
    width = policy.table_width if tabled else policy.step_width
    draws = _DRAW_PRICE * n_agents * n_moves
    return steps * (_STATE_PRICE * questions + _ENTRY_PRICE * width + draws)


def shares_for(space: JointSpace, t: int) -> int:
    """Among how many threads to share the step at time ``t``."""
    terms = space.counts[t] * float(space.problem.n_moves) ** space.problem.n_agents
    return thread_count() if terms > _THREADED_TERMS else 1


def in_shares(job: Callable[[int, slice], None], answer: Answer, shares: int) -> None:
    """Call ``job(share, rows)`` side by side."""
    ends = [len(answer.states) * k // shares for k in range(shares + 1)]
    in_threads(lambda k: job(k, slice(ends[k], ends[k + 1])), range(shares))


@subkernel
def list_moves(
    layout: Layout, state: Ints, table: Floats, width: int, whole: Ints, logs: Floats
) -> int:
    """List a state's legal joint moves, agent 0 slowest, and count them.

    ``whole`` takes the next state's number and the move's, and ``logs`` takes log q and log p.
    """
    target, number, log_q, log_p = whole[0], whole[1], logs[0], logs[1]
    target[0], number[0], log_q[0], log_p[0] = 0, 0, 0.0, 0.0
    count, place, independent = 1, 1, len(table) == len(state)
    for agent in range(len(state) - 1, -1, -1):
        row = layout.first_row[agent] + state[agent]
        first, end, legal = layout.row_start[row], layout.row_start[row + 1], 0
        for entry in range(first, end):
            legal += layout.log_passive[entry] > -np.inf
        block = legal
        for entry in range(end - 1, first - 1, -1):  # the first block is read, so it goes last
            own_q = layout.log_passive[entry]
            if own_q > -np.inf:
                block, move = block - 1, entry - first
                step = layout.place_of[agent, layout.targets[entry]] * layout.strides[agent]
                own_p, at = table[agent, move] if independent else 0.0, _u(block * count)
                for i in range(_u(count)):
                    target[at + i], number[at + i] = target[i] + step, number[i] + move * place
                    log_q[at + i], log_p[at + i] = log_q[i] + own_q, log_p[i] + own_p
        count, place = count * legal, place * width
    for i in range(0 if independent else count):
        log_p[i] = table[0, _u(number[i])]
    return count


@kernel
def mark_arrivals(
    layout: Layout, states: Ints, tables: Floats, width: int, paid: Floats, arrived: Bools
) -> None:
    """Mark the joint states that the policy can go to, by moves that are not forbidden."""
    room = width ** states.shape[1]
    whole, logs = np.empty((2, room), np.int64), np.empty((2, room))
    for row in range(len(states)):
        for a in range(list_moves(layout, states[row], tables[row], width, whole, logs)):
            if logs[1, a] > -np.inf and (not paid.size or paid[row, _u(whole[1, a])] > -np.inf):
                arrived[_u(whole[0, a])] = True


@kernel
def back_up(
    layout: Layout,
    states: Ints,
    tables: Floats,
    width: int,
    paid: Floats,
    lam: float,
    ahead: Floats,
    out: Floats,
) -> None:
    """E_p[paid + ahead(x′) − λ log p/q] in each state; -inf if a term can be, however rarely."""
    room = width ** states.shape[1]
    whole, logs, p = np.empty((2, room), np.int64), np.empty((2, room)), np.empty(room)
    for row in range(len(states)):
        count, total = list_moves(layout, states[row], tables[row], width, whole, logs), 0.0
        for a in range(count):
            p[a] = logs[1, a]
        exp_in_place(p, count)
        for a in range(count):
            if logs[1, a] > -np.inf:
                gain = ahead[_u(whole[0, a])] - lam * (logs[1, a] - logs[0, a])
                gain += paid[row, _u(whole[1, a])] if paid.size else 0.0
                total += p[a] * gain if gain > -np.inf else gain
        out[row] = total
