"""The loops behind ``Payoffs``, over the tables and quorums as it lays them out."""

from typing import Any

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel


@kernel
def pay_own(lookup: tuple[Any, ...], asked: Ints, earned: Floats) -> None:
    values, start, first, items = lookup
    for k in range(len(earned)):
        t, agent, state = asked[0, k], asked[1, k], asked[2, k]
        for item in range(first[agent], first[agent + 1]):
            at = start[t, items[item]]
            if at >= 0:
                earned[k] += values[at + state]


@kernel
def pay(terms: tuple[Any, ...], t: int, states: Ints, with_own: bool, out: tuple[Any, ...]) -> None:
    """Add up each row's rewards. Of the quorums that stay put, only those on its states count."""
    values, start, first, items = terms[:4]
    state, size, each, scored, reward, team_of, members, first_at, next_at = terms[4:]
    team, own, shares, in_quorum, met = out
    (n_rows, n_agents), by_agent = states.shape, len(own) > 0
    for agent in range(n_agents if with_own else 0):
        for item in range(first[agent], first[agent + 1]):
            at = start[t, items[item]]
            for row in range(n_rows if at >= 0 else 0):
                paid = values[np.uint64(at + states[row, agent])]
                team[row] += paid
                if by_agent:
                    own[row, agent] += paid
                    shares[row, agent] += paid

    for table in range(len(first) - n_agents - 1):
        lo, hi = first[n_agents + table], first[n_agents + table + 1]
        for row in range(n_rows if start[t, table] >= 0 else 0):
            entry = 0
            for k in range(lo, hi, 2):
                entry = entry * items[k + 1] + states[row, items[k]]
            paid = values[start[t, table] + entry]
            team[row] += paid
            for k in range(lo, hi if by_agent else lo, 2):
                own[row, items[k]] += paid
                shares[row, items[k]] += paid / ((hi - lo) // 2)

    for k in range(len(size)):  # the quorums that follow an agent
        for row in range(n_rows if state[k] < 0 else 0):
            there, count = states[row, ~state[k]], 0
            for agent in range(n_agents):
                count += members[team_of[k], agent] & (states[row, agent] == there)
            if count >= size[k]:
                paid = reward[t, k]
                team[row] += paid * count if each[k] else paid
                if len(met):
                    met[row, k] = True
                for agent in range(n_agents if by_agent and scored[t, k] else 0):
                    if members[team_of[k], agent] and states[row, agent] == there:
                        own[row, agent] += paid
                        shares[row, agent] += paid if each[k] else paid / count
                        in_quorum[row, agent] = True

    heads, counted_in = np.zeros(len(size), np.int64), np.full(len(size), -1)
    for row in range(n_rows if len(size) else 0):
        any_met = False
        for agent in range(n_agents):
            q = np.int64(first_at[np.uint64(states[row, agent])])
            while q >= 0:
                if members[team_of[q], agent]:
                    heads[q], counted_in[q] = heads[q] * (counted_in[q] == row) + 1, row
                    any_met |= heads[q] == size[q]
                q = next_at[q]
        for agent in range(n_agents if any_met else 0):
            q = np.int64(first_at[np.uint64(states[row, agent])])
            while q >= 0:
                if members[team_of[q], agent] and heads[q] >= size[q]:
                    paid = reward[t, q]
                    if each[q] or counted_in[q] == row:  # else a partner has collected it
                        team[row], counted_in[q] = team[row] + paid, -1
                    if len(met):
                        met[row, q] = True
                    if by_agent and scored[t, q]:
                        own[row, agent] += paid
                        shares[row, agent] += paid if each[q] else paid / heads[q]
                        in_quorum[row, agent] = True
                q = next_at[q]
