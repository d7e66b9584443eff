"""Exact scores for any Markov policy, by propagating its distribution over joint states.

KL(p‖p*) = Σ_t Σ_x p_t(x) KL(p(·|x) ‖ p*(·|x)), and likewise forward with p*'s occupancy. The
policy is asked only about states that it can reach.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from comparisons.grading.notes import joint_move_text, never_allowed, never_made
from comparisons.grading.score import MISSING, Measure, Measures, Observer, Visits, exact_measures
from inference.support.arrays import Bools, Floats, Ints, batches, weighted
from inference.support.compiled import in_threads, kernel, subkernel, thread_count
from inference.support.logspace import exp_in_place
from klcontrol.policies.protocol import MAX_JOINT_MOVES, Policy
from klcontrol.solvers.exact.policy import OptimalPolicy

MAX_STEP_TERMS = 2.5e8  # four hunters on 5×5, at any horizon
MAX_TOTAL_TERMS = 1.5e9  # larger steps, if there are few: some ten seconds in all
_THREADED_TERMS = 200_000  # a smaller step is over before threads have started


class _Comparison(NamedTuple):
    """The policy's moves beside p*'s and q's, in each state of a batch."""

    reverse_kl: Floats
    forward_kl: Floats
    control_cost: Floats
    log_missed: Floats  # p*'s chance of ``missed_move``
    missed_move: Ints  # p*'s likeliest joint move of those that the policy never makes, or -1
    forbidden_move: Ints  # one that the policy makes and p* never does, or -1


def joint_terms(optimum: OptimalPolicy) -> float:
    """The pairs of a joint state and a joint move that scoring by joint states goes through."""
    return float(optimum.space.step_terms.sum())


def joint_states_fit(optimum: OptimalPolicy, *, at_any_price: bool = False) -> bool:
    """Whether scoring by joint states is within the memory, and within the usual work."""
    joint = optimum.space
    terms = joint.step_terms
    quick = terms.max() <= MAX_STEP_TERMS or terms.sum() <= MAX_TOTAL_TERMS
    size = optimum.plans.joint.memory + 64 * joint.counts.max()
    return bool(
        (quick or at_any_price) and terms[0] <= MAX_JOINT_MOVES and optimum.limits.fits(size)
    )


def score_by_states(
    policy: Policy, optimum: OptimalPolicy, observe: Observer | None = None
) -> Measures:
    """Score a policy exactly."""
    problem, joint, rewards = (
        optimum.problem,
        optimum.space,
        optimum.plans.joint.transitions.rewards,
    )
    mass, reached = np.ones(1), np.ones(1, np.bool_)
    reverse = forward = control = reward = 0.0
    missed, notes = -math.inf, {}
    for t, log_occupancy, ahead in optimum.joint_steps():
        shares = thread_count() if joint.step_terms[t] > _THREADED_TERMS else 1
        onward = np.zeros((shares, int(joint.counts[t + 1])))
        arrived, visited = np.zeros(onward.shape[1], np.bool_), np.flatnonzero(reached)
        for rows in batches(len(visited), 2 * policy.table_width):
            numbers = visited[rows]
            states = joint.states(t, numbers)
            found = _step(policy, optimum, t, ahead, states, mass[numbers], onward, arrived)
            log_optimal = log_occupancy[numbers]
            # A term is infinite in any state that can happen, even if its chance underflows.
            terms = _parts(mass[numbers], True, found.reverse_kl)
            forward_terms = _parts(np.exp(log_optimal), log_optimal > -np.inf, found.forward_kl)
            reverse, forward = reverse + terms.sum(), forward + forward_terms.sum()
            control += (mass[numbers] * found.control_cost).sum()
            if observe:
                observe(Visits("reverse", t, states, mass[numbers], terms))
                observe(Visits("forward", t, states, np.exp(log_optimal), forward_terms))
            log_missed = log_optimal + found.log_missed
            if log_missed[row := log_missed.argmax()] > missed:
                move = joint_move_text(problem, t, states[row], found.missed_move[row])
                missed, notes["forward"] = log_missed[row], never_made(move, log_missed[row])
            if "reverse" not in notes and terms[row := terms.argmax()] == np.inf:
                move = joint_move_text(problem, t, states[row], found.forbidden_move[row])
                notes["reverse"] = never_allowed(move)
        mass, reached = onward.sum(axis=0), arrived
        reward += _parts(mass, reached, rewards.table(t + 1)).sum()

    stag = (
        Measure(min(1.0, float(mass[rewards.catches].sum())))
        if problem.reports_catches
        else MISSING
    )
    return exact_measures(optimum.lam, (reverse, forward), reward, control, stag, [*notes.values()])


def _parts(chances: Floats, possible: Bools | bool, values: Floats) -> Floats:
    return np.where(np.isinf(values) & possible, values, weighted(chances, values))


def _step(
    policy: Policy,
    optimum: OptimalPolicy,
    t: int,
    values: Floats,
    states: Ints,
    mass: Floats,
    onward: Floats,
    arrived: Bools,
) -> _Comparison:
    """Compare the moves in each state, and push its mass into a row of ``onward``."""
    steps, log_passive = optimum.space.moves(t, states)
    table = np.require(policy.log_moves(t, states), np.float64, ["C", "W"])
    table = table.reshape(len(states), states.shape[1] if policy.independent else 1, -1)
    found = _Comparison(*np.empty((4, len(states))), *np.empty((2, len(states)), np.int64))

    def compare(share: int) -> None:
        rows = slice(*(len(states) * k // len(onward) for k in (share, share + 1)))
        inputs = (table[rows], steps[rows], log_passive[rows], mass[rows])
        parts: list[Any] = [column[rows] for column in found]
        _compare(*inputs, values, onward[share], arrived, _Comparison(*parts))

    in_threads(compare, range(len(onward)))
    return found


@subkernel
def _joint_sums(parts: np.ndarray, sums: np.ndarray) -> None:
    """Add one of each row of ``parts``, in every way, with the first row slowest."""
    sums[0], length = 0, 1
    for row in range(len(parts) - 1, -1, -1):
        for move in range(parts.shape[1] - 1, -1, -1):
            part, first = parts[row, move], np.uint64(move * length)
            for i in range(length):
                sums[first + np.uint64(i)] = sums[i] + part
        length *= parts.shape[1]


@kernel
def _compare(
    tables: Floats,
    steps: Ints,
    log_passives: Floats,
    mass: Floats,
    values: Floats,
    onward: Floats,
    arrived: Bools,
    found: _Comparison,
) -> None:
    width = steps.shape[2] ** steps.shape[1]
    target, scratch = np.empty(width, np.int64), np.empty((5, width))
    log_p, log_q, log_best, p, best = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for row in range(len(mass)):
        _joint_sums(tables[row], log_p)
        _joint_sums(log_passives[row], log_q)
        _joint_sums(steps[row], target)
        peak = -1e300
        for a in range(width):
            log_best[a] = log_q[a] + values[np.uint64(target[a])]
            peak = log_best[a] if log_best[a] > peak else peak
        for a in range(width):
            log_best[a] -= peak
            p[a], best[a] = log_p[a], log_best[a]
        exp_in_place(p, width)
        exp_in_place(best, width)
        total = 0.0
        for a in range(width):
            total += best[a]
        total = max(total, 1.0)  # 0 in a dead end
        log_total = np.log(total)
        reverse = forward = control = 0.0
        log_missed, missed, forbidden = -np.inf, -1, -1
        for a in range(width):
            if log_p[a] > -np.inf:
                at = np.uint64(target[a])
                onward[at], arrived[at] = onward[at] + mass[row] * p[a], True
                control += p[a] * (log_p[a] - log_q[a])
                if log_best[a] > -np.inf:
                    gap = log_p[a] - (log_best[a] - log_total)
                    reverse, forward = reverse + p[a] * gap, forward - best[a] * gap
                else:
                    forbidden = a
            elif log_best[a] > log_missed:
                log_missed, missed = log_best[a], a
        found.reverse_kl[row] = np.inf if forbidden >= 0 else reverse
        found.forward_kl[row] = np.inf if missed >= 0 else forward / total
        found.control_cost[row], found.log_missed[row] = control, log_missed - log_total
        found.missed_move[row], found.forbidden_move[row] = missed, forbidden
