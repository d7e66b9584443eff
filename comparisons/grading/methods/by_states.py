"""Exact scores for any Markov policy, by propagating its distribution over joint states.

KL(p‖p*) = Σ_t Σ_x p_t(x) KL(p(·|x) ‖ p*(·|x)), and likewise forward with p*'s occupancy. The
policy is asked only about states that it can reach.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from comparisons.grading.methods.answers import Answer, answers, move_rewards
from comparisons.grading.methods.joint_moves import (
    AFFORDABLE_WORK,
    Layout,
    in_shares,
    layout_of,
    list_moves,
    pass_work,
    sampling_work,
    shares_for,
)
from comparisons.grading.methods.notes import (
    collision_text,
    joint_move_text,
    never_allowed,
    never_made,
)
from comparisons.grading.score import MISSING, Measure, Measures, Observer, Visits, exact_measures
from inference.support.arrays import Bools, Floats, Ints, weighted
from inference.support.compiled import kernel
from inference.support.logspace import exp_in_place
from inference.support.progress import progress
from klcontrol.model.problem import Problem
from klcontrol.policies.autoregressive import AutoregressivePolicy
from klcontrol.policies.protocol import MAX_JOINT_MOVES, Policy
from klcontrol.solvers.exact.joint.recursion import listed_moves
from klcontrol.solvers.exact.policy import OptimalPolicy

MAX_STEP_TERMS = 2.5e8  # four hunters on 5×5
MAX_TOTAL_TERMS = 1.5e9  # up to here, a policy with one answer a state is scored exactly
_MOVE_PRICE = 5  # of comparing p with p* on a joint move


class _Comparison(NamedTuple):
    """The policy's moves beside p*'s and q's, in each state of a batch."""

    reverse_kl: Floats
    forward_kl: Floats
    control_cost: Floats
    move_reward: Floats
    log_missed: Floats  # p*'s chance of ``missed_move``
    missed_move: Ints  # p*'s likeliest joint move of those that the policy never makes, or -1
    forbidden_move: Ints  # one that the policy makes and p* never does, or -1


def joint_terms(optimum: OptimalPolicy) -> float:
    """The pairs of a joint state and a joint move that scoring by joint states goes through."""
    return float(optimum.space.step_terms.sum())


def joint_states_fit(optimum: OptimalPolicy, *, at_any_price: bool = False) -> bool:
    """Whether the joint states are within the memory, and their steps of the usual size."""
    joint = optimum.space
    terms = joint.step_terms
    quick = terms.max() <= MAX_STEP_TERMS or terms.sum() <= MAX_TOTAL_TERMS
    size = optimum.plans.joint.memory + 64 * joint.counts.max()
    return bool(
        (quick or at_any_price) and terms[0] <= MAX_JOINT_MOVES and optimum.limits.fits(size)
    )


def beats_sampling(policy: Policy, optimum: OptimalPolicy, move_price: float = _MOVE_PRICE) -> bool:
    """Whether the joint states fit, and are few, little work, or less work than a sample."""
    if not joint_states_fit(optimum, at_any_price=True):
        return False
    steps = 2.0 * policy.affordable_samples * optimum.problem.horizon
    allowed = max(AFFORDABLE_WORK, sampling_work(policy, steps))
    few = joint_states_fit(optimum) and not isinstance(policy, AutoregressivePolicy)
    return few or pass_work(policy, optimum.space, move_price) <= allowed


def score_by_states(
    policy: Policy, optimum: OptimalPolicy, observe: Observer | None = None
) -> Measures:
    """Score a policy exactly."""
    problem, space = optimum.problem, optimum.space
    mass, reached = np.ones(1), np.ones(1, np.bool_)
    reverse = forward = control = reward = 0.0
    missed, notes = -math.inf, {}
    with progress("Grading", space.counts[:-1].sum()) as advance:
        for t, log_occupancy, ahead in optimum.joint_steps():
            onward = np.zeros((shares_for(space, t), int(space.counts[t + 1])))
            arrived, visited = np.zeros(onward.shape[1], np.bool_), np.flatnonzero(reached)
            for answer in answers(policy, space, t, visited):
                numbers, states, _, width = answer
                paid, weights = move_rewards(problem, t, answer), np.empty((len(states), 0))
                if problem.uncontrolled:
                    arrival = optimum.recursion.arrival(t + 1)
                    weights = listed_moves(space, t, states, arrival, optimum.lam)[1]
                values = paid / optimum.lam, np.ascontiguousarray(weights), ahead
                found = _step(layout_of(space, t), answer, values, mass[numbers], onward, arrived)
                optimal = np.exp(log_optimal := log_occupancy[numbers])
                # A term is infinite in any state that can happen, even if its chance underflows.
                terms = _parts(mass[numbers], True, found.reverse_kl)
                forward_terms = _parts(optimal, log_optimal > -np.inf, found.forward_kl)
                reverse, forward = reverse + terms.sum(), forward + forward_terms.sum()
                control += (mass[numbers] * found.control_cost).sum()
                if problem.payoffs.on_moves:
                    reward += optimum.lam * _parts(mass[numbers], True, found.move_reward).sum()
                if observe:
                    observe(Visits("reverse", t, states, mass[numbers], terms))
                    observe(Visits("forward", t, states, optimal, forward_terms))
                log_missed = log_optimal + found.log_missed
                if log_missed[row := log_missed.argmax()] > missed:
                    move = joint_move_text(problem, t, states[row], found.missed_move[row], width)
                    missed, notes["forward"] = log_missed[row], never_made(move, log_missed[row])
                if "reverse" not in notes and terms[row := terms.argmax()] == np.inf:
                    notes["reverse"] = _barred(
                        problem, t, states[row], found.forbidden_move[row], width
                    )
                advance(space.counts[t] * len(numbers) / len(visited))
            mass, reached = onward.sum(axis=0), arrived
            rewards = optimum.plans.joint.transitions.rewards.on_arrival(t + 1)
            reward += _parts(mass, reached, rewards).sum()

    kls, stag = (reverse, forward), stag_measure(optimum, mass)
    return exact_measures(optimum.lam, kls, reward, control, stag, [*notes.values()])


def stag_measure(optimum: OptimalPolicy, mass: Floats) -> Measure:
    """The chance of a catch, from that of each joint state at the horizon."""
    if not optimum.problem.reports_catches:
        return MISSING
    return Measure(min(1.0, float(mass[optimum.plans.joint.transitions.rewards.catches].sum())))


def _barred(problem: Problem, t: int, state: Ints, joint_move: int, width: int) -> str:
    moves = np.array(np.unravel_index(joint_move, [width] * len(state)))
    collision = collision_text(problem, t, state, problem.passive.step(state, moves))
    return never_allowed(joint_move_text(problem, t, state, joint_move, width), collision)


def _parts(chances: Floats, possible: Bools | bool, values: Floats) -> Floats:
    return np.where(np.isinf(values) & possible, values, weighted(chances, values))


def _step(
    layout: Layout,
    answer: Answer,
    values: tuple[Floats, Floats, Floats],
    mass: Floats,
    onward: Floats,
    arrived: Bools,
) -> _Comparison:
    """Compare the moves in each state, and push its mass into a row of ``onward``.

    ``values`` are in nats: what each joint move pays on its way; p*'s log weight of it, with no
    columns unless chance has a part in that; and W of each next state.
    """
    found = _Comparison(*np.empty((5, len(mass))), *np.empty((2, len(mass)), np.int64))

    def compare(share: int, rows: slice) -> None:
        asked = (
            answer.states[rows],
            answer.table[rows],
            answer.width,
            values[0][rows],
            values[1][rows],
        )
        parts: list[Any] = [column[rows] for column in found]
        _compare(layout, *asked, mass[rows], values[2], onward[share], arrived, _Comparison(*parts))

    in_shares(compare, answer, len(onward))
    return found


@kernel
def _compare(
    layout: Layout,
    states: Ints,
    tables: Floats,
    width: int,
    paid: Floats,
    weights: Floats,
    mass: Floats,
    values: Floats,
    onward: Floats,
    arrived: Bools,
    found: _Comparison,
) -> None:
    room = width ** states.shape[1]
    whole, scratch = np.empty((2, room), np.int64), np.empty((5, room))
    log_q, log_p, log_best, p, best = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    target, number = whole[0], whole[1]
    for row in range(len(mass)):
        count, peak = list_moves(layout, states[row], tables[row], width, whole, scratch), -1e300
        for a in range(count):
            log_best[a] = log_q[a] + values[np.uint64(target[a])]
            if weights.size:
                log_best[a] = weights[row, np.uint64(number[a])]
            elif paid.size:
                log_best[a] += paid[row, np.uint64(number[a])]
            peak = log_best[a] if log_best[a] > peak else peak
        for a in range(count):
            log_best[a] -= peak
            p[a], best[a] = log_p[a], log_best[a]
        exp_in_place(p, count)
        exp_in_place(best, count)
        total = 0.0
        for a in range(count):
            total += best[a]
        total = max(total, 1.0)  # 0 in a dead end
        log_total = np.log(total)
        reverse = forward = control = 0.0
        log_missed, missed, forbidden = -np.inf, -1, -1
        for a in range(count):
            if log_p[a] > -np.inf:
                at = np.uint64(target[a])
                onward[at], arrived[at] = onward[at] + mass[row] * p[a], True
                control += p[a] * (log_p[a] - log_q[a])
                if log_best[a] > -np.inf:
                    gap = log_p[a] - (log_best[a] - log_total)
                    reverse, forward = reverse + p[a] * gap, forward - best[a] * gap
                else:
                    forbidden = number[a]
            elif log_best[a] > log_missed:
                log_missed, missed = log_best[a], number[a]
        found.move_reward[row] = 0.0
        for a in range(count if paid.size else 0):
            if log_p[a] > -np.inf:
                gain = paid[row, np.uint64(number[a])]
                found.move_reward[row] += p[a] * gain if gain > -np.inf else gain
        found.reverse_kl[row] = np.inf if forbidden >= 0 else reverse
        found.forward_kl[row] = np.inf if missed >= 0 else forward / total
        found.control_cost[row], found.log_missed[row] = control, log_missed - log_total
        found.missed_move[row], found.forbidden_move[row] = missed, forbidden
