"""``policy_value``: what a policy earns from given states on, less what its control costs.

V_T = 0,    V_t(x) = Σ_x′ p(x′ | x) (r_{t+1}(x′) − λ log p(x′ | x) / q(x′ | x) + V_{t+1}(x′))
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from comparisons.grading.methods.by_samples import plays_whole_paths
from comparisons.grading.methods.chain_flow import follow_chains, follows_chains
from comparisons.grading.methods.estimates import log_ratio_at_stake, mean_of
from comparisons.grading.methods.joint_moves import AFFORDABLE_WORK, sampling_work
from comparisons.grading.methods.trajectories import MAX_PATHS, path_allowance, possible_paths
from comparisons.grading.scoring import checked_inputs
from comparisons.grading.stationary.scoring import endless_values
from comparisons.grading.value_array import Values
from comparisons.grading.values.joint_values import joint_value_work, joint_values
from inference.support.arrays import Floats, Ints, Rng, batches, row_keys
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from inference.support.progress import progress
from klcontrol.model.dynamics import Passive
from klcontrol.model.joint_states import JointSpace
from klcontrol.model.problem import Problem, checked_lam
from klcontrol.policies.chains import ChainPolicy
from klcontrol.policies.protocol import Policy, drawn, is_markov, of_moves
from klcontrol.policies.rollout import Decision, roll_out
from klcontrol.policies.users.callables import STATE_ENTRIES
from klcontrol.solvers.exact.policy import OptimalPolicy

_FULLY_SAMPLED_STATES = 10  # a larger batch shares out their episodes
_FEWEST_EPISODES = 100
_CHAIN_PRICE = 20  # of a node that an origin can be on, as ``pass_work`` counts
_MOST_CHANCES = 2**22  # of an origin on a node, that are held at once
_SURVEYED_ROWS = 8  # of a batch, to price its states one by one
_UNSEEN_ENTRY = "Finite values are upper bounds: any chance of a forbidden step makes one -inf"


class _Way(NamedTuple):
    work: float
    run: Callable[[], Floats]


def policy_value(
    policy: Any,
    problem: Problem,
    lam: float,
    t: int,
    positions: ArrayLike,
    *,
    log: bool = False,
    logits: bool = False,
    samples: int | None = None,
    exact: bool | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> Values:
    """Return minus a policy's own cost to go, E[Σ r − λ log p/q] over the steps after ``t``.

    At t = 0 and the start this is minus ``evaluate``'s ``expected_cost``, and for p* it is the
    solution's ``value``. It is -inf where the policy can enter a forbidden state, make a
    forbidden move or collide.

    Parameters
    ----------
    policy, log, logits
        As in ``evaluate``, but the policy must give the probabilities of each step.
    t, positions
        A time from 0 to T, and a batch of states, which need not be reachable.
    samples
        The episodes to draw from each state if the values are sampled. By default 10,000, or
        100,000 shared among the distinct states with at least 100 for each.
    exact
        By default values are exact where that is affordable. True insists on it however long it
        takes, and False always samples.
    memory_limit, work_limit
        For a sum over joint states, as in ``klcontrol.plan``. Past them the values are sampled.
    """
    lam, limits = checked_lam(lam), Limits(memory_limit, work_limit)
    if isinstance(problem, Problem) and problem.endless:
        return endless_values(policy, problem, lam, t, positions, limits, log=log, logits=logits)
    generator, played = checked_inputs(policy, problem, log, logits, samples, rng)
    if not isinstance(played, Policy):
        raise ValueError("a value needs the probabilities of each step; this policy has only paths")
    given, batch = played.query(t, positions, last=problem.horizon)
    if t == problem.horizon or not len(given):
        return Values(np.zeros(batch))
    if t > 0 and not is_markov(played):
        raise ValueError(f"this policy has a memory, so its state at t={t} does not fix its value")
    _, first, which = np.unique(row_keys(given), return_index=True, return_inverse=True)
    states, which = given[first], which.reshape(batch)
    shared = played.affordable_samples * _FULLY_SAMPLED_STATES // len(states)
    usual = min(played.affordable_samples, max(shared, _FEWEST_EPISODES))

    values, se, live = np.full(len(states), -np.inf), np.zeros(len(states)), np.arange(len(states))
    if isinstance(played, OptimalPolicy) and played.problem == problem:
        optimal = played.lam * played.values(t, states)
        live = np.flatnonzero(optimal > -np.inf)  # in a dead end, p* has no move to ask for
        if not len(live) or (played.lam == lam and (exact or exact is None)):
            return Values(optimal[which])
    if (exact or exact is None) and is_markov(played):
        sample = sampling_work(played, usual * len(live) * (problem.horizon - t))
        insists = exact or follows_chains(played)
        allowed = math.inf if insists else max(AFFORDABLE_WORK, sample)
        if way := _cheapest_way(played, problem, lam, t, states[live], limits, allowed):
            values[live] = way.run()
            return Values(values[which])
    if (exact or exact is None) and not is_markov(played):
        found = _over_paths(played, problem, lam, states, bool(exact))
        if found is not None:
            return Values(found[which])
    if exact:
        raise TooLargeError(
            f"exact values need the joint states to fit the limits, or each {problem.agent_noun} "
            "to follow a chain of its own, or with a memory few enough trajectories; leave "
            "out exact=True to sample"
        )
    count = samples or usual
    values[live], se[live] = _sampled(played, problem, lam, t, states[live], count, generator)
    safe = isinstance(played, OptimalPolicy) and played.problem == problem
    note = _UNSEEN_ENTRY if problem.payoffs.forbids and not safe else ""
    return Values(values[which], se[which], count, note)


def _over_paths(
    policy: Policy, problem: Problem, lam: float, starts: Ints, insist: bool
) -> Floats | None:
    """The values at time 0, from all the paths that the policy can take; None if too many."""
    most, values = path_allowance(policy, insist), np.empty(len(starts))
    most = most if insist else min(most, MAX_PATHS * _FULLY_SAMPLED_STATES // len(starts))
    for row, start in enumerate(starts):
        if (found := possible_paths(policy, start, most)) is None:
            return None
        returns = _returns(problem, lam, *found)
        values[row] = -np.inf if returns.min() == -np.inf else np.exp(found[1]) @ returns
    return values


def _returns(problem: Problem, lam: float, paths: Ints, log_p: Floats) -> Floats:
    log_q = Passive(problem.dynamics, paths[0, 0]).log_prob(paths)
    return problem.payoffs.of_paths(paths) - lam * (log_p - log_q)


def _cheapest_way(
    policy: Policy,
    problem: Problem,
    lam: float,
    t: int,
    states: Ints,
    limits: Limits,
    allowed: float,
) -> _Way | None:
    """Of the exact ways that fit: all joint states at once, those of each row, or the chains."""
    whole = JointSpace(problem, t, states)
    work = joint_value_work(policy, whole, limits)
    ways = [_Way(work, partial(joint_values, policy, whole, lam))]
    surveyed = [
        JointSpace(problem, t, state[None])
        for state in states[:: -(-len(states) // _SURVEYED_ROWS)]
    ]
    if follows_chains(policy):
        ways.append(_chain_way(policy, problem, lam, t, states, surveyed))
    elif work > AFFORDABLE_WORK / 10:
        # States that lie far apart reach far less than the product of where their agents can go.
        guess = max(joint_value_work(policy, space, limits) for space in surveyed) * len(states)
        if guess < min(work, 2 * allowed):
            spaces = (JointSpace(problem, t, state[None]) for state in states)
            work = sum(joint_value_work(policy, space, limits) for space in spaces)
            ways.append(_Way(work, partial(_one_by_one, policy, problem, lam, t, states)))
    best = min(ways, key=lambda way: way.work)
    return best if best.work < allowed else None


def _one_by_one(policy: Policy, problem: Problem, lam: float, t: int, states: Ints) -> Floats:
    values = np.empty(len(states))
    with progress("Valuing", len(states)) as advance:
        for row, state in enumerate(states):
            values[row] = joint_values(policy, JointSpace(problem, t, state[None]), lam)[0]
            advance(1)
    return values


def _chain_way(
    policy: ChainPolicy,
    problem: Problem,
    lam: float,
    t: int,
    states: Ints,
    surveyed: list[JointSpace],
) -> _Way:
    # A space that is too large to number stops at its first agents, who stand for the rest.
    reach = np.max([space.shapes[t:].mean(axis=1) for space in surveyed], axis=0)
    origins = problem.n_agents + np.count_nonzero(np.diff(np.sort(states, axis=0), axis=0))
    at_once = origins * reach[-1] <= _MOST_CHANCES
    parts = list(batches(len(states), 1 if at_once else int(problem.n_agents * reach[-1])))

    def run() -> Floats:
        values = np.zeros(len(states))
        with progress("Valuing", len(states) * reach[1:].sum()) as advance:
            for rows in parts:
                steps = follow_chains(policy, problem, t, states[rows])
                for step, nodes in zip(steps, reach[1:], strict=True):
                    values[rows] += step.reward - lam * step.control
                    advance(len(step.reward) * nodes)
        return values

    return _Way(_CHAIN_PRICE * (origins if at_once else states.size) * reach.sum(), run)


def _sampled(
    policy: Policy,
    problem: Problem,
    lam: float,
    now: int,
    states: Ints,
    count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """The mean return of ``count`` episodes from each state, and its standard error."""

    def act(t: int, here: Ints, memory: Any) -> Decision[Floats]:
        return policy.advance(t, here, drawn(rng.random(here.shape)), memory)

    def returns(starts: Ints) -> Floats:
        if plays_whole_paths(policy) and (starts == problem.starts).all():
            advance(len(starts) * problem.horizon)
            return _returns(problem, lam, *policy.sample_with_log_prob(len(starts), rng))
        total = np.zeros(len(starts))
        for step in roll_out(problem, len(starts), act, None, now, starts):
            log_q = of_moves(problem.passive.log_moves(step.states), step.moves)
            total += problem.payoffs.total(step.t + 1, step.next_states, step.states)
            total -= lam * (of_moves(step.details, step.moves) - log_q).sum(axis=1)
            advance(len(starts))
        return total

    means, scale = [], lam * log_ratio_at_stake(problem, lam)
    remembered = 0 if is_markov(policy) else problem.horizon
    entries = max(STATE_ENTRIES, problem.n_agents * (4 * problem.n_moves + remembered))
    with progress("Sampling", len(states) * count * (problem.horizon - now)) as advance:
        for rows in batches(len(states), count * entries):
            some = states[rows]
            episodes = batches(len(some) * count, entries)
            found = [returns(some[np.arange(k.start, k.stop) // count]) for k in episodes]
            means += [mean_of(own, scale) for own in np.concatenate(found).reshape(-1, count)]
    return np.array([mean.value for mean in means]), np.array([mean.se for mean in means])
