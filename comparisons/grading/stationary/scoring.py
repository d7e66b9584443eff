"""``evaluate`` and ``policy_value`` on an endless problem, where both are always exact.

A divergence is summed as the cost is: up to the exit, with the discount, or as the rate of one step
in the long run. The reverse one is (C(p) - C(p*)) / λ, and the forward one is summed under p*.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from comparisons.grading.reference import BY_EXACT, checked_kind
from comparisons.grading.score import (
    DISCOUNTED_NATS,
    MISSING,
    NATS,
    NATS_A_STEP,
    Measure,
    Measures,
    Score,
    as_fields,
    exact_measures,
)
from comparisons.grading.stationary.played import Played
from comparisons.grading.value_array import Values
from comparisons.policy_sources import user_policy
from inference.support.arrays import Ints
from inference.support.limits import Limits
from klcontrol.model.horizons import AVERAGE, DISCOUNTED
from klcontrol.model.problem import Problem, checked_lam
from klcontrol.policies.endless import EndlessPolicy
from klcontrol.solvers.solution import Options
from klcontrol.solvers.stationary.policy import StationaryPolicy
from klcontrol.solvers.stationary.solution import StationarySolution, solve_endless

_NO_CONTROL = 1e-14  # nats in a step, which rounding explains
_UNITS = {DISCOUNTED: DISCOUNTED_NATS, AVERAGE: NATS_A_STEP}
_TIE = 1e-10  # relative; gains as close as this are equal


def endless_score(
    policy: Any,
    problem: Problem,
    lam: float,
    limits: Limits,
    reference: Any = None,
    *,
    log: bool = False,
    logits: bool = False,
) -> Score:
    """``evaluate``. The ``reference`` is what ``solve`` returned, if the caller has that."""
    lam, played = checked_lam(lam), _bound(policy, problem, log, logits)
    if isinstance(reference, str) and checked_kind(reference) != BY_EXACT:
        raise ValueError(
            f"a problem without a horizon has only the exact reference, not {reference!r}"
        )
    solves = isinstance(reference, str | None)
    best = solve_endless(problem, [lam], Options(limits))[0] if solves else reference
    if not isinstance(best, StationarySolution) or (best.problem, best.lam) != (problem, lam):
        raise ValueError(
            f"reference must be the solution of {problem!r} at λ = {lam!r}, got {best!r:.200}"
        )
    if _is_best(played, problem, lam):
        stag = Measure(best.stag_probability) if problem.reports_catches else MISSING
        measures = exact_measures(lam, (0, 0), best.expected_reward, best.control_cost, stag, [])
    else:
        measures = _measures(Played(played, problem.starts[None], limits, best.policy), best)
    named = {name: m for name, m in measures._asdict().items() if isinstance(m, Measure)}
    no_regime: dict[str, Any] = dict.fromkeys(["regime", "regime_rule", "regime_tie"])
    note = " ".join(measures.notes)
    fields = as_fields(named | {"optimal_cost": Measure(best.cost)}) | no_regime
    unit = _UNITS.get(problem.criterion, NATS)
    return Score(**fields, kl_unit=unit, reference=BY_EXACT, exact=True, samples=0, note=note)


def _bound(policy: Any, problem: Problem, log: bool, logits: bool) -> EndlessPolicy:
    played = user_policy(policy, problem, log, logits)
    assert isinstance(played, EndlessPolicy)
    return played


def _is_best(policy: EndlessPolicy, problem: Problem, lam: float) -> bool:
    return isinstance(policy, StationaryPolicy) and (policy.problem, policy.lam) == (problem, lam)


def _measures(played: Played, best: StationarySolution) -> Measures:
    problem, (start,), notes = played.problem, played.starts, []
    reward = -math.inf if played.doomed[start] else played.totals(played.rewards)[start]
    control = played.totals(played.divergences)[start]
    if played.trapped.any():
        state = problem.describe(played.states[played.trapped.argmax()])
        notes.append(f"The cost is infinite: the policy can reach {state}, and then never exits.")
        control = math.inf if played.divergences[played.trapped].max() > _NO_CONTROL else control
    if played.forbidden.any():
        lawful = played.links.reached_from(played.starts, ~played.forbidden[played.taken])
        first = (played.forbidden & lawful[played.edges.source]).argmax()
        state = problem.describe(played.states[played.edges.source[first]])
        notes.append(f"The cost is infinite: in {state} the policy can take a forbidden step.")
    stag = MISSING
    if problem.reports_catches:
        caught = np.where(problem.payoffs.met(played.states).any(axis=1), 1.0, 0.0)
        stag = Measure(float(np.clip(played.totals(caught)[start], 0, 1)))
    kls = control - (reward + best.cost) / best.lam, _forward(played, best, notes)
    return exact_measures(best.lam, kls, reward, control, stag, notes)


def _forward(played: Played, best: StationarySolution, notes: list[str]) -> float:
    edges, links, optimum = played.edges, played.links, best.policy.optimum
    wanted = edges.log_best > -np.inf
    # p* leaves the states that the policy reaches only by a move that the policy never makes.
    wanted &= links.reached_from(played.starts, wanted[played.taken])[edges.source]
    if (missed := wanted & ~played.taken).any():
        state = played.problem.describe(played.states[edges.source[missed.argmax()]])
        notes.append(f"The forward KL is infinite: in {state} the policy rules out a move of p*.")
        return math.inf
    log_best = edges.log_best[wanted]
    terms = np.exp(log_best) * (log_best - edges.log_policy[wanted])
    states, visits = best.visited(over=False)
    weights = np.zeros(int(optimum.space.size))
    weights[optimum.space.numbers(states)] = visits
    numbers: Ints = optimum.space.numbers(played.states)
    return float(terms @ weights[numbers[edges.source[wanted]]])


def endless_values(
    policy: Any,
    problem: Problem,
    lam: float,
    t: int,
    positions: ArrayLike,
    limits: Limits,
    *,
    log: bool = False,
    logits: bool = False,
) -> Values:
    """``policy_value``. On average, values are relative as ``StationarySolution.value``'s are."""
    lam, bound = checked_lam(lam), _bound(policy, problem, log, logits)
    states, batch = bound.query(t, positions)
    if not len(states):
        return Values(np.zeros(batch))
    if isinstance(bound, StationaryPolicy) and _is_best(bound, problem, lam):
        return Values(lam * bound.values(states).reshape(batch))
    average = problem.criterion == AVERAGE
    played = Played(bound, np.vstack([problem.starts] * average + [states]), limits, None)
    earned = played.rewards - lam * played.divergences
    values = np.where(played.doomed, -np.inf, played.totals(earned))[played.starts]
    if average:
        gain, gains = values[0], values[1:]
        alike = np.isclose(gains, gain, _TIE, _TIE * abs(earned).max())
        relative = played.relative_values(earned)[played.starts]
        unlike = np.where(gains > gain, np.inf, -np.inf)
        values = np.where(alike, relative[1:] - relative[0] + gain, unlike)
    return Values(values.reshape(batch))
