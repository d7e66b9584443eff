"""The reward rule against the rewards' definitions, and a new kind of reward."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from enumeration import random_problem, seeds
from hypothesis import given, settings
from scipy.special import logsumexp

from klcontrol import Forbidden, Problem, QuorumReward, StateReward, TableReward, solve
from klcontrol.model.rewards import Reward


def payments(problem, t, state):
    """Each payment at ``t``, as (kind, who has a part in it, amount), one reward at a time."""
    for reward in problem.rewards:
        if t not in reward.times:
            continue
        who, row = reward.agents, reward.times.index(t)
        if isinstance(reward, StateReward):
            yield from (("own", [a], reward.values[row, state[a]]) for a in who)
        elif isinstance(reward, Forbidden):
            yield from (("own", [a], -np.inf) for a in who if state[a] in reward.states)
        elif isinstance(reward, TableReward):
            yield "table", who, reward.table[tuple(state[who])]
        elif len(there := [a for a in who if state[a] == reward.state]) >= reward.quorum:
            for paid in [[a] for a in there] if reward.each else [there]:
                yield "quorum", paid, reward.reward[row]


@settings(max_examples=150)
@given(seeds)
def test_earnings_follow_the_definitions(seed):
    problem, _ = random_problem(seed)
    payoffs, agents = problem.payoffs, np.arange(problem.n_agents)
    states = np.array(list(itertools.product(range(problem.state_shape[0]), repeat=len(agents))))
    for t in range(problem.horizon + 1):
        alone, own, shares, in_quorum = np.zeros((4, *states.shape))
        shared = np.zeros(len(states))
        for row, state in enumerate(states):
            for kind, who, amount in payments(problem, t, state):
                own[row, who] += amount
                shares[row, who] += amount / len(who)
                in_quorum[row, who] += kind == "quorum"
                if kind == "own":
                    alone[row, who] += amount
                else:
                    shared[row] += amount
        team = shares.sum(axis=1)
        found = *payoffs.earnings(t, states), payoffs.total(t, states)
        found += payoffs.shared_rewards(t, states), payoffs.own_rewards(t, agents, states)
        wanted = team, own, shares, in_quorum > 0, team, shared, alone
        for ours, theirs in zip(found, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-12)
        assert payoffs.scores(t) == any(t in reward.times for reward in problem.rewards)

    quorums = [reward for reward in problem.rewards if isinstance(reward, QuorumReward)]
    met = [[(x[q.agents] == q.state).sum() >= q.quorum for q in quorums] for x in states]
    assert payoffs.met(states).tolist() == met
    watched = np.zeros(states.shape, bool)
    for reward in problem.rewards:
        if isinstance(reward, TableReward):
            watched[:, reward.agents] = True
        elif isinstance(reward, QuorumReward):
            watched[:, reward.agents] |= states[:, reward.agents] == reward.state
    assert (payoffs.watched(agents, states) == watched).all()


def test_tables_of_agents_with_different_numbers_of_states():
    table = np.arange(6.0).reshape(3, 2)
    rewards = [TableReward([1, 0], table), StateReward([0, 0, 10], agents=[1])]
    problem = Problem([np.eye(2), np.eye(3)], [0, 0], 1, rewards)
    assert problem.reward(1, [[1, 0], [0, 1], [1, 2]]).tolist() == [1, 2, 15]


@pytest.mark.parametrize(
    ("rewards", "periods"),
    [
        ([], [0, 0, 0, 0, 0]),
        ([StateReward([1, 0])], [0, 1, 1, 1, 1]),
        ([Forbidden([1], times=[2, 3])], [0, 0, 1, 1, 2]),
        ([TableReward([0], [[0, 0], [1, -np.inf], [1, -np.inf], [2, 0]])], [0, 0, 1, 1, 2]),
        ([QuorumReward(0, [1, 1, 2, 2]), StateReward([1, 0], times=[-1])], [0, 1, 1, 2, 3]),
    ],
)
def test_periods_change_with_the_rewards(rewards, periods):
    assert Problem(np.eye(2), [0], 4, rewards).payoffs.periods.tolist() == periods


@dataclass(frozen=True)
class Rendezvous(Reward):
    """Two agents pay rent for ``place``, and at the end gain by meeting there or being close."""

    place: int

    def lay_out(self, terms):
        states = np.arange(terms.n_states[0])
        terms.add_own("rent", -0.3 * (states == self.place), None, None)
        terms.add_table("distance", -abs(states[:, None] - states), [0, 1], [-1])
        terms.add_quorum("a meeting", self.place, 2.0, 2, False, None, [-1])


def test_a_new_kind_of_reward_is_one_class():
    passive, lam = np.random.default_rng(0).dirichlet(np.ones(3), 3), 2.0
    problem = Problem(passive, [0, 2], 2, [Rendezvous(1)])
    steps = np.array(list(itertools.product(range(3), repeat=4))).reshape(-1, 2, 2)
    ends = steps[:, 1]
    rewards = -0.3 * (steps == 1).sum(axis=(1, 2)) - np.ptp(ends, axis=1) + 2 * (ends == 1).all(1)
    weights = np.log(passive[[0, 2], steps[:, 0]] * passive[steps[:, 0], ends]).sum(axis=1)
    weights += rewards / lam
    log_z = logsumexp(weights)
    marginals = np.tensordot(np.exp(weights - log_z), steps[..., None] == np.arange(3), 1)
    # The table and the quorum close one loop, so BP is near and not exact.
    for method, error in [("exact", 1e-12), ("bp", 0.05), ("bp-coordinated", 0.05)]:
        solution = solve(problem, lam, method)
        assert solution.log_z == pytest.approx(log_z, abs=error)
        np.testing.assert_allclose(solution.marginals[1:], marginals, atol=error)
