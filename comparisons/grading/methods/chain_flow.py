"""Chain policies followed a step at a time, from any batch of states, with no graph unrolled.

An *origin* is an agent with one of its starts. Each has a distribution over *nodes*, the pairs of
an agent and a state. Agents are independent, so a row's expected reward follows from its origins'.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from comparisons.grading.methods.answers import OwnMoves, chain_log_steps, is_its_edges, legal_moves
from comparisons.grading.methods.forbidden import can_collide, one_in_each_row
from inference.support.arrays import Floats, Ints, batches, offsets, weighted
from klcontrol.model.problem import Problem
from klcontrol.model.terms import Table
from klcontrol.policies.chains import ChainPolicy, PassivePolicy
from klcontrol.policies.protocol import TrajectoryDistribution, is_markov


class ChainStep(NamedTuple):
    """What a step costs and pays each row of the batch, and where its agents then are."""

    control: Floats
    reward: Floats
    agents: Ints  # of the nodes
    states: Ints
    chances: Any  # sparse, (origin, node)


def follows_chains(policy: TrajectoryDistribution) -> TypeGuard[ChainPolicy]:
    """Whether it can be scored agent by agent. With uncontrolled ones, a quorum may move."""
    return isinstance(policy, ChainPolicy) and is_markov(policy) and not policy.problem.uncontrolled


def follow_chains(
    policy: ChainPolicy, problem: Problem, now: int, starts: Ints
) -> Iterator[ChainStep]:
    """Yield the steps taken at ``now`` … T-1, from ``starts`` (batch, agent)."""
    from scipy.sparse import csr_array, eye_array

    n_states, forbids = int(problem.dynamics.n_states.max()), problem.payoffs.forbids
    keys, origin = np.unique(starts + n_states * np.arange(problem.n_agents), return_inverse=True)
    origin, steady = origin.reshape(starts.shape), False
    chances = possible = eye_array(len(keys), format="csr")
    for t in range(now, problem.horizon):
        if not steady:
            agents, states = np.divmod(keys, n_states)
            moves = legal_moves(problem, agents, states)
            log_p = _log_steps(policy, t, agents, states, moves)
            taken, left = log_p > -np.inf, keys
            source, target = moves.source[taken], moves.target[taken]
            log_p, log_q = log_p[taken], moves.log_passive[taken]
            keys, onward = np.unique(agents[source] * n_states + target, return_inverse=True)
            step = csr_array((np.exp(log_p), onward, offsets(np.bincount(source))))
            costs = np.bincount(source, step.data * (log_p - log_q))
            agents, states = np.divmod(keys, n_states)
            steady = isinstance(policy, PassivePolicy) and np.array_equal(keys, left)
        reward = np.zeros(len(starts))
        if problem.payoffs.moves or problem.payoffs.separations:
            made = _Moves(
                source, left[source] // n_states, left[source] % n_states, target, step.data
            )
            reward = made.reward(problem, t + 1, origin, chances, possible if forbids else None)
        control, chances = (chances @ costs)[origin].sum(axis=1), chances @ step
        if forbids:  # kept apart, since a chance can underflow
            possible = possible @ csr_array((np.ones(step.nnz), step.indices, step.indptr))
            possible.data[:] = 1.0
        if problem.payoffs.by_states.scores(t + 1):
            where = _Whereabouts(problem, t + 1, origin, agents, states)
            reward += where.reward(chances, possible if forbids else None)
        yield ChainStep(control, reward, agents, states, chances)


def _log_steps(policy: ChainPolicy, t: int, agents: Ints, states: Ints, moves: OwnMoves) -> Floats:
    if is_its_edges(policy):
        return chain_log_steps(policy, t, agents, states, moves)
    # No agent looks at the others, so any of their states can fill a question.
    first, found = offsets(np.bincount(agents)), np.empty(len(moves.source))
    sizes, rank = np.diff(first), (np.arange(len(agents)) - first[agents])[moves.source]
    for rows in batches(int(sizes.max()), policy.table_width):
        asked = states[first[:-1] + np.arange(rows.start, rows.stop)[:, None] % sizes]
        own = (rank >= rows.start) & (rank < rows.stop)
        at = rank[own] - rows.start, agents[moves.source[own]], moves.move[own]
        found[own] = policy.log_moves(t, asked)[at]
    return found


def _own_total(paid: Floats, origin: Ints, chances: Any, possible: Any) -> Floats:
    """Each row's expectation of what its agents are ``paid`` in their nodes."""
    total: Floats = (chances @ np.where(paid > -np.inf, paid, 0.0))[origin].sum(axis=1)
    if possible is not None:
        total[(possible @ (paid == -np.inf))[origin].any(axis=1)] = -np.inf
    return total


class _Moves(NamedTuple):
    """The moves that the policy can make in one step, in the order of the nodes that they leave."""

    node: Ints
    agents: Ints
    sources: Ints
    targets: Ints
    chances: Floats

    def reward(self, problem: Problem, t: int, origin: Ints, chances: Any, possible: Any) -> Floats:
        """What they pay each row on the way to time ``t``; -inf if a collision is ``possible``."""
        paid = problem.payoffs.move_rewards(t, self.agents, self.sources, self.targets)
        of_nodes = np.bincount(self.node, np.where(paid > -np.inf, self.chances, 1.0) * paid)
        total = _own_total(np.asarray(of_nodes, float), origin, chances, possible)
        if problem.payoffs.separations:
            made = possible @ one_in_each_row(self.node).T
            total[can_collide(problem, t, origin, made, self.sources, self.targets)] = -np.inf
        return total


class _Whereabouts(NamedTuple):
    """The nodes at time ``t``, and the origin of each agent in each row."""

    problem: Problem
    t: int
    origin: Ints
    agents: Ints
    states: Ints

    def reward(self, chances: Any, possible: Any) -> Floats:
        """Each row's expected reward; -inf if a forbidden state is ``possible``."""
        payoffs, t = self.problem.payoffs.by_states, self.t
        own = payoffs.own_rewards(t, self.agents, self.states)
        total = _own_total(own, self.origin, chances, possible)
        for table in (table for table in payoffs.tables if table.row[t] >= 0):
            barred = (values := table.values[table.row[t]]) == -np.inf
            total += self._mean(table, np.where(barred, 0.0, values), chances)
            if barred.any():
                total[self._mean(table, barred.astype(float), possible) > 0] = -np.inf
        return np.asarray(total + self._quorum_reward(chances))

    def _mean(self, table: Table, values: Floats, chances: Any) -> Floats:
        found = np.empty(len(self.origin))
        nodes = [np.flatnonzero(self.agents == agent) for agent in table.agents]
        values = values[np.ix_(*(self.states[own] for own in nodes))]
        for rows in batches(len(found), max(values[0].size, len(values))):
            first, *others = (
                chances[self.origin[rows, agent]][:, own]
                for agent, own in zip(table.agents, nodes, strict=True)
            )
            left = first @ values.reshape(len(values), -1)
            for own in others:
                left = np.einsum("bs,bsr->br", own.toarray(), left.reshape(*own.shape, -1))
            found[rows] = left[:, 0]
        return found

    def _quorum_reward(self, chances: Any) -> Floats:
        """From the chances of the head counts that fall short of each quorum."""
        from scipy.sparse import csr_array

        quorums, (n_rows, n_agents) = self.problem.payoffs.quorums, self.origin.shape
        node, quorum = quorums.on(self.states)
        pays = (quorums.reward[self.t, quorum] != 0) & (quorums.size[quorum] <= n_agents)
        counts = pays & quorums.members[quorums.team[quorum], self.agents[node]]
        live, column = np.unique(quorum[counts], return_inverse=True)
        total = np.zeros(n_rows)
        if not len(live):
            return total
        counted = (np.ones(len(column)), (node[counts], column))
        there = chances @ csr_array(counted, (len(self.states), len(live)))
        size, heads = quorums.size[live], np.arange(quorums.size[live].max())[:, None, None]
        for rows in batches(n_rows, len(live) * (n_agents + len(heads))):
            origin = self.origin[rows]
            present = there[origin.T.ravel()].toarray().reshape(n_agents, len(origin), -1)
            short = np.zeros((len(heads), *present.shape[1:]))
            short[0], met, paid_heads = 1.0, *np.zeros((2, *present.shape[1:]))
            for chance in present:
                completes = chance * short[size - 1, :, np.arange(len(live))].T
                paid_heads += chance * met + size * completes
                met += completes
                short[1:] = short[1:] * (1 - chance) + short[:-1] * chance
                short[0] *= 1 - chance
            paid = np.where(quorums.each[live], paid_heads, met)
            total[rows] = weighted(paid, quorums.reward[self.t, live]).sum(axis=1)
        return total
