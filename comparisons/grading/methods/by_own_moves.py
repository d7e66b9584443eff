"""Exact scores for agents that choose independently, with no KL over each state's joint moves.

    KL(p‖p*) = KL(p‖q) − E_p[r] / λ + log Z
    KL(p*‖p) = KL(p*‖q) − Σ_t Σ_x p*_t(x) Σ_i Σ_a p*(move_i = a | x) log p_i(a | x) / q_i(a | x)

Both need each agent's own moves alone. The joint moves only carry the policy's mass forward.
"""

import math
from typing import NamedTuple

import numpy as np

from comparisons.grading.methods.answers import Answer, answers
from comparisons.grading.methods.by_states import joint_terms, stag_measure
from comparisons.grading.methods.joint_moves import Layout, in_shares, layout_of, shares_for
from comparisons.grading.methods.notes import never_made, own_move_text
from comparisons.grading.score import Measures, exact_measures
from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import kernel, subkernel
from inference.support.progress import progress
from klcontrol.policies.protocol import Policy
from klcontrol.solvers.exact.policy import OptimalPolicy
from klcontrol.solvers.exact.solution import ExactSolution

PUSH_PRICE = 1.5  # of a joint move, as ``pass_work`` counts
_FEWEST_TERMS = 2e7  # smaller games are quick anyway, and their KL is summed with no cancellation
_FEWEST_AGENTS = 3  # fewer have hardly more joint moves than own ones
_u = np.uint64


class _Optimal(NamedTuple):
    """For each agent, W_{t+1} summed over the others' moves, and the strides of that table."""

    tables: tuple[Floats, ...]
    strides: Ints


def own_moves_suffice(policy: Policy, optimum: OptimalPolicy) -> bool:
    """Whether this way applies and pays. Only the joint moves show what is forbidden."""
    problem = optimum.problem
    large = problem.n_agents >= _FEWEST_AGENTS and joint_terms(optimum) > _FEWEST_TERMS
    special = problem.payoffs.forbids or problem.payoffs.moves or problem.uncontrolled
    return policy.independent and large and not special


def score_by_own_moves(policy: Policy, best: ExactSolution) -> Measures:
    """Score an independent policy exactly, with nothing forbidden, no move paid and no chance."""
    optimum, problem, space = best.policy, best.problem, best.policy.space
    mass, reached = np.ones(1), np.ones(1, np.bool_)
    control, cross, reward, missed, notes = 0.0, 0.0, 0.0, -math.inf, []
    with progress("Grading", space.counts[:-1].sum()) as advance:
        for t, log_occupancy, _ in optimum.joint_steps():
            onward = np.zeros((shares_for(space, t), int(space.counts[t + 1])))
            arrived, visited = np.zeros(onward.shape[1], np.bool_), np.flatnonzero(reached)
            layout, optimal = layout_of(space, t), _optimal(optimum, t)
            for answer in answers(policy, space, t, visited):
                here, log_optimal = mass[answer.numbers], log_occupancy[answer.numbers]
                sums, which = _step(layout, optimal, answer, here, onward, arrived)
                control += (here * sums[:, 0]).sum()
                cross += (np.exp(log_optimal) * sums[:, 1]).sum()
                log_missed = log_optimal + sums[:, 2]
                if log_missed[row := log_missed.argmax()] > missed:
                    where = f"in state {problem.describe(answer.states[row])}"
                    move = own_move_text(problem, t, which[row, 0], which[row, 1], where)
                    missed, notes = log_missed[row], [never_made(move, log_missed[row])]
                advance(space.counts[t] * len(here) / len(visited))
            mass, reached = onward.sum(axis=0), arrived
            reward += (mass * optimum.plans.joint.transitions.rewards.table(t + 1)).sum()

    forward = math.inf if notes else best.control_cost - cross
    kls = control - reward / best.lam + best.log_z, forward
    return exact_measures(best.lam, kls, reward, control, stag_measure(optimum, mass), notes)


def _optimal(optimum: OptimalPolicy, t: int) -> _Optimal:
    shapes, n_agents = optimum.space.shapes, optimum.problem.n_agents
    shape = np.where(np.eye(n_agents, dtype=np.bool_), shapes[t + 1], shapes[t])
    tables = (optimum.recursion.others_moved(t, agent).logs() for agent in range(n_agents))
    return _Optimal(tuple(tables), shape.prod(axis=1, keepdims=True) // shape.cumprod(axis=1))


def _step(
    layout: Layout, optimal: _Optimal, answer: Answer, mass: Floats, onward: Floats, arrived: Bools
) -> tuple[Floats, Ints]:
    """Push the mass on, and return ``_own_sums`` of each state."""
    sums, which = np.zeros((len(mass), 3)), np.zeros((len(mass), 2), np.int64)
    sums[:, 2] = -np.inf

    def work(share: int, rows: slice) -> None:
        asked = layout, answer.states[rows], answer.table[rows]
        _push(*asked, mass[rows], onward[share], arrived, sums[rows])
        for agent, table in enumerate(optimal.tables):
            _own_sums(*asked, agent, table, optimal.strides[agent], sums[rows], which[rows])

    in_shares(work, answer, len(onward))
    return sums, which


@kernel
def _own_sums(
    layout: Layout,
    states: Ints,
    tables: Floats,
    agent: int,
    ahead: Floats,
    strides: Ints,
    sums: Floats,
    which: Ints,
) -> None:
    """Add an agent's E_p*[log p/q] to ``sums[:, 1]``.

    ``sums[:, 2]`` keeps p*'s greatest log chance of a move that p never makes, and ``which`` the
    agent and the move.
    """
    logits = np.empty(tables.shape[2])
    for k in range(len(states)):
        row, others = layout.first_row[agent] + states[k, agent], 0
        for other in range(states.shape[1]):
            others += layout.place_of[other, states[k, other]] * strides[other] * (other != agent)
        first, peak, total, gain = layout.row_start[row], -np.inf, 0.0, 0.0
        count, log_missed, missed = layout.row_start[row + 1] - first, -np.inf, 0
        for move in range(count):
            logits[move] = layout.log_passive[first + move]
            if logits[move] > -np.inf:
                place = layout.place_of[agent, layout.targets[first + move]]
                logits[move] += ahead[_u(others + place * strides[agent])]
                peak = max(peak, logits[move])
        for move in range(count):
            if logits[move] > -np.inf:
                weight = np.exp(logits[move] - peak)
                total += weight
                if tables[k, agent, move] > -np.inf:
                    gain += weight * (tables[k, agent, move] - layout.log_passive[first + move])
                elif logits[move] - peak > log_missed:
                    log_missed, missed = logits[move] - peak, move
        sums[k, 1] += gain / total
        if log_missed > -np.inf and log_missed - np.log(total) > sums[k, 2]:
            sums[k, 2], which[k, 0], which[k, 1] = log_missed - np.log(total), agent, missed


@subkernel
def _own_steps(
    layout: Layout, agent: int, state: int, log_p: Floats, steps: Ints, chances: Floats
) -> tuple[int, float]:
    """List the moves that an agent can make. Returns their count, and its control cost."""
    row, count, control = layout.first_row[agent] + state, 0, 0.0
    first = layout.row_start[row]
    for entry in range(first, layout.row_start[row + 1]):
        own = log_p[entry - first]
        if own > -np.inf and layout.log_passive[entry] > -np.inf:
            steps[count] = layout.place_of[agent, layout.targets[entry]] * layout.strides[agent]
            chances[count] = np.exp(own)
            control += chances[count] * (own - layout.log_passive[entry])
            count += 1
    return count, control


@kernel
def _push(
    layout: Layout,
    states: Ints,
    tables: Floats,
    mass: Floats,
    onward: Floats,
    arrived: Bools,
    sums: Floats,
) -> None:
    """Push the mass on, and put the control cost in ``sums[:, 0]``."""
    last, width = states.shape[1] - 1, tables.shape[2]
    steps, chances = np.empty(width, np.int64), np.empty(width)
    target, flow = np.empty(width**last, np.int64), np.empty(width**last)
    for k in range(len(states)):
        target[0], flow[0], count = 0, mass[k], 1
        for agent in range(last + 1):
            n, cost = _own_steps(layout, agent, states[k, agent], tables[k, agent], steps, chances)
            sums[k, 0] += cost
            for move in range(n - 1, -1, -1):
                step, chance, at = steps[move], chances[move], _u(move * count)
                if agent < last:
                    for i in range(_u(count)):
                        target[at + i], flow[at + i] = target[i] + step, flow[i] * chance
                else:
                    for i in range(_u(count)):
                        onward[_u(target[i] + step)] += flow[i] * chance
                        arrived[_u(target[i] + step)] = True
            count *= n
