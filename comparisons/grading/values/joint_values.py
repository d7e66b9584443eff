"""A policy's exact values: forward to find where it can go, then backward over those states."""

import math
from collections.abc import Iterator

import numpy as np

from comparisons.grading.methods.answers import Answer, answers, move_rewards
from comparisons.grading.methods.joint_moves import (
    back_up,
    in_shares,
    layout_of,
    mark_arrivals,
    pass_work,
    shares_for,
)
from inference.support.arrays import Bools, Floats
from inference.support.limits import Limits
from inference.support.progress import progress
from klcontrol.model.joint_states import JointSpace
from klcontrol.policies.protocol import MAX_JOINT_MOVES, Policy
from klcontrol.solvers.exact.joint.rewards import JointRewards

_MOVE_PRICE = 3  # of a joint move in one pass, as ``pass_work`` counts
_KEPT_BYTES = 2**26  # of answers, which then need not be asked for again
_BYTES_PER_STATE = 64


def joint_value_work(policy: Policy, space: JointSpace, limits: Limits) -> float:
    """The work of ``joint_values``; infinite if it is past the limits."""
    problem, counts = space.problem, space.counts[space.now :]
    if counts[-1] == math.inf or problem.n_moves ** min(problem.n_agents, 64) > MAX_JOINT_MOVES:
        return math.inf
    size = _BYTES_PER_STATE * counts[-1] + counts.sum() / 8 + 8 * space.lookup_size
    work = 2 * pass_work(policy, space, _MOVE_PRICE, anywhere=True)
    within = limits.work_limit is None or work / (2 * _MOVE_PRICE) <= limits.work_limit
    return work if within and limits.fits(size) else math.inf


def joint_values(policy: Policy, space: JointSpace, lam: float) -> Floats:
    """The values of the space's starts. The policy is asked only where it can go from them."""
    rewards, times = JointRewards(space), range(space.now, space.problem.horizon)
    starts = space.numbers(space.now, space.starts)
    reached, room = np.zeros(int(space.counts[space.now]), np.bool_), _KEPT_BYTES
    reached[starts] = True
    visited, kept = {space.now: np.packbits(reached)}, dict[int, list[Answer]]()

    def ask(t: int) -> Iterator[Answer]:
        numbers = np.flatnonzero(np.unpackbits(visited[t]))
        for answer in kept.pop(t, None) or answers(policy, space, t, numbers, anywhere=True):
            yield answer
            advance(space.counts[t] * len(answer.numbers) / len(numbers))

    with progress("Valuing", 2 * space.counts[space.now : -1].sum() - space.counts[-2]) as advance:
        for t in times[:-1]:
            reached, found = np.zeros(int(space.counts[t + 1]), np.bool_), []
            for answer in ask(t):
                _mark(space, t, answer, reached)
                if (room := room - answer.table.nbytes - answer.states.nbytes) >= 0:
                    found.append(answer._replace(table=answer.table.copy()))
            if room >= 0:
                kept[t] = found
            # The policy need not be defined past a forbidden step.
            bits = np.packbits(reached & (rewards.on_arrival(t + 1) > -np.inf))
            visited[t + 1] = visited[t] if np.array_equal(bits, visited[t]) else bits
        values = np.zeros(int(space.counts[-1]))
        for t in reversed(times):
            ahead, values = values + rewards.on_arrival(t + 1), np.zeros(int(space.counts[t]))
            for answer in ask(t):
                values[answer.numbers] = _backed_up(space, t, answer, lam, ahead)
    return values[starts]


def _mark(space: JointSpace, t: int, answer: Answer, arrived: Bools) -> None:
    layout, (_, states, table, width) = layout_of(space, t), answer
    paid = move_rewards(space.problem, t, answer)

    def mark(share: int, rows: slice) -> None:
        mark_arrivals(layout, states[rows], table[rows], width, paid[rows], arrived)

    in_shares(mark, answer, shares_for(space, t))


def _backed_up(space: JointSpace, t: int, answer: Answer, lam: float, ahead: Floats) -> Floats:
    layout, (_, states, table, width) = layout_of(space, t), answer
    values, paid = np.empty(len(states)), move_rewards(space.problem, t, answer)

    def fill(share: int, rows: slice) -> None:
        back_up(layout, states[rows], table[rows], width, paid[rows], lam, ahead, values[rows])

    in_shares(fill, answer, shares_for(space, t))
    return values
