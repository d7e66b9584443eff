"""Greedy paths: at each step, a distribution's most probable joint move given the path so far.

Several *probes* are followed at once. They differ in how they break ties: ``ranks`` is (probe,
agent, move), as in ``move_search``. Paths are (probe, T+1, agent). A distribution that can only be
asked about whole trajectories is asked about every one that q can take.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from inference.support.arrays import Floats, Ints, batches
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem
from klcontrol.model.reach import Reach
from klcontrol.policies.move_search import Found, best_listed, best_move, likeliest_moves, tied
from klcontrol.policies.protocol import (
    Policy,
    TrajectoryDistribution,
    given,
    is_markov,
    of_moves,
    own_moves,
)
from klcontrol.policies.rollout import Decision, paths_of, roll_out
from klcontrol.policies.turns import preferring, take_turns

MAX_LISTED_MOVES = 2**25  # paths × steps × agents; some seconds of log_prob

# What the search for one joint move may spend, before it settles for an uncertified one.
_MAX_DECISIONS = 2000  # calls of a policy that is asked agent by agent
_MAX_MIXTURE_BOUNDS = 5000  # bounds on a mixture, which are cheaper
_BRANCHES = 40_000  # shared among the agents, for a policy that answers many at once
_FEWEST_BRANCHES = 128  # all those of four hunters


class GreedyPaths(NamedTuple):
    """Paths, and whether every move of the first is certified to be the most probable."""

    paths: Ints
    certified: bool


def greedy_paths(policy: TrajectoryDistribution, ranks: Ints) -> GreedyPaths:
    """Follow any distribution, in the best way that it allows: first, by its ``greedy_paths``."""
    if own_way := getattr(policy, "greedy_paths", None):
        return cast(GreedyPaths, own_way(ranks))
    if not isinstance(policy, Policy) or not (policy.independent or is_markov(policy)):
        quick = isinstance(policy, Policy) and policy.quick_turns
        return follow_turns(cast(Policy, policy), ranks) if quick else _follow_listed(policy, ranks)
    if not policy.independent:
        # Unless a policy decides in its own way, each decision builds the whole table anyway.
        search = from_table if type(policy).decide is Policy.decide else from_conditionals
        return follow_states(policy.problem, partial(search, policy), ranks)

    def likeliest(log_probs: Floats, rows: slice, agents: slice) -> Ints:
        return np.asarray(np.where(tied(log_probs), ranks[rows], np.inf).argmin(axis=-1))

    return GreedyPaths(paths_of(policy.play(len(ranks), lambda t: likeliest)), True)


def _follow(
    problem: Problem, ranks: Ints, act: Callable[..., Decision[bool]], memory: Any
) -> GreedyPaths:
    """Roll the probes out. A decision's details say whether the first probe's is certified."""
    steps = list(roll_out(problem, len(ranks), act, memory))
    return GreedyPaths(paths_of(steps), all(step.details for step in steps))


def follow_states(
    problem: Problem, search: Callable[[int, Ints, Ints], Found], ranks: Ints
) -> GreedyPaths:
    """Follow a Markov policy. ``search(t, state, ranks)`` serves all probes in one joint state."""

    def act(t: int, states: Ints, memory: None) -> Decision[bool]:
        together: dict[bytes, list[int]] = {}
        for probe, state in enumerate(states):
            together.setdefault(state.tobytes(), []).append(probe)
        moves, certified = np.empty_like(states), []
        for probes in together.values():
            moves[probes], sure = search(t, states[probes[0]], ranks[probes])
            certified.append(sure)
        return Decision(moves, certified[0])

    return _follow(problem, ranks, act, None)


def follow_turns(policy: Policy, ranks: Ints) -> GreedyPaths:
    """Follow a policy that is asked agent by agent. Probes on one path share a search."""
    problem = policy.problem
    width = max(_BRANCHES // problem.n_agents * policy.quick_turns, _FEWEST_BRANCHES)

    def act(t: int, states: Ints, kept: tuple[Ints, Any]) -> Decision[bool]:
        paths = np.concatenate([kept[0], states[:, None]], axis=1)
        turn, moves = policy.turn(t, paths, kept[1]), np.empty_like(states)
        searches, certified = dict[bytes, tuple[Ints, Floats, bool]](), []
        for probe, own in enumerate(ranks):
            key = paths[probe].tobytes()
            found = searches.get(key) or likeliest_moves(turn, probe, own, width)
            if found[2] or tied(found[1]).sum() == 1:  # else other ranks keep other branches
                searches[key] = found
            moves[probe] = best_listed(*found[:2], own)
            certified.append(found[2])
        carried, log_probs = None, np.empty((*moves.shape, problem.n_moves))
        if not is_markov(policy):
            last = take_turns(turn, given(moves), slice(None), moves, log_probs)
            carried = last.carried(np.arange(len(moves)), moves[:, -1])
        return Decision(moves, certified[0], (paths, carried))

    return _follow(problem, ranks, act, (np.empty((len(ranks), 0, problem.n_agents), int), None))


def from_table(policy: Policy, t: int, state: Ints, ranks: Ints) -> Found:
    table = policy.log_moves(t, state[None])[0]
    best = np.flatnonzero(tied(table))
    moves = own_moves(policy.problem, best)
    return Found(np.array([best_listed(moves, table[best], own) for own in ranks]), True)


def from_conditionals(policy: Policy, t: int, state: Ints, ranks: Ints) -> Found:
    @cache
    def bounds(first: tuple[int, ...]) -> Floats:
        known = np.array([[*first, *[-1] * (len(state) - len(first))]])
        moves, log_probs = policy.decide(t, state[None], preferring(known))
        return np.asarray(
            of_moves(log_probs, moves)[0, : len(first)].sum() + log_probs[0, len(first)]
        )

    found = [best_move(bounds, own, _MAX_DECISIONS) for own in ranks]
    return Found(np.array([each.moves for each in found]), found[0].certified)


def follow_ties(
    policy: Policy, most: int, update: Callable[[Ints, Floats], Floats], tally: Floats
) -> tuple[Ints, Floats]:
    """Follow a Markov policy through every tie in its table, on at most ``most`` branches.

    Each branch keeps a row of ``tally``, by ``update(states, tally)``; equal branches merge.
    Returns the path on which the first move wins ties, and the last tallies, with its own first.
    """
    problem, rng = policy.problem, np.random.default_rng(0)
    states, path = problem.starts[None], [problem.starts]
    for t in range(problem.horizon):
        table = policy.log_moves(t, states)
        rows, joint_moves = np.nonzero(tied(joint_sums(table) if policy.independent else table))
        states = problem.passive.step(states[rows], own_moves(problem, joint_moves))
        tally = update(states, tally[rows])
        if len(states) > 1:
            keys = np.column_stack([states, tally])
            order = np.lexsort(keys.T)
            distinct = np.sort(order[np.diff(keys[order], axis=0, prepend=-1).any(axis=1)])
            if len(distinct) > most:
                distinct = np.append(0, rng.choice(distinct[1:], most - 1, replace=False))
            states, tally = states[distinct], tally[distinct]
        path.append(states[0])
    return np.array(path), tally


def follow_mixture(reach: Reach, log_shares: Floats, log_steps: Floats, ranks: Ints) -> GreedyPaths:
    """Follow a mixture of independent chains: (member,) shares, and (member, edge) steps."""
    problem = reach.problem

    def act(t: int, states: Ints, posteriors: Floats) -> Decision[bool]:
        moves, certified = np.empty_like(states), []
        for state, own, posterior, move in zip(states, ranks, posteriors, moves, strict=True):
            legal = problem.passive.log_moves(state) > -np.inf
            edges = reach.first_edge[reach.find(t, state)][:, None] + legal.cumsum(axis=1) - 1
            table = np.where(legal, log_steps[:, edges], -np.inf)  # (member, agent, move)
            # Agents on whom the members agree go last, where the bound on them is exact.
            live = table[posterior > -np.inf]
            agents = np.argsort((live == live[0]).all(axis=(0, 2)), kind="stable")
            bounds = partial(_mixture_bounds, posterior, table[:, agents])
            move[agents], sure = best_move(bounds, own, _MAX_MIXTURE_BOUNDS, agents)
            posterior += table[:, np.arange(len(state)), move].sum(axis=1)
            certified.append(sure)
        return Decision(moves, certified[0], posteriors)

    return _follow(problem, ranks, act, np.tile(log_shares, (len(ranks), 1)))


def _mixture_bounds(log_shares: Floats, table: Floats, first: tuple[int, ...]) -> Floats:
    """Each member lets the later agents take the moves that it likes best."""
    depth = len(first)
    chosen, free = table[:, range(depth), first], table[:, depth + 1 :].max(axis=2)
    others = chosen.sum(axis=1) + free.sum(axis=1)
    return np.asarray(np.logaddexp.reduce((log_shares + others)[:, None] + table[:, depth]))


def _follow_listed(policy: TrajectoryDistribution, ranks: Ints) -> GreedyPaths:
    """Sum over all paths; where they are too many, count among samples."""
    problem = policy.problem
    listed = own_paths(problem)
    moves, log_probs = _listed(policy, listed) if listed else _sampled(policy)

    def act(t: int, states: Ints, agreeing: list[Ints]) -> Decision[bool]:
        best = np.empty_like(states)
        for probe, rows in enumerate(agreeing):
            rows = rows[np.lexsort(moves[rows, t].T)]
            taken = moves[rows, t]
            firsts = np.flatnonzero(np.diff(taken, axis=0, prepend=-1).any(axis=1))
            masses = np.logaddexp.reduceat(log_probs[rows], firsts)
            best[probe] = best_listed(taken[firsts], masses, ranks[probe])
            agreeing[probe] = rows[(taken == best[probe]).all(axis=1)]
        return Decision(best, bool(listed), agreeing)

    return _follow(problem, ranks, act, [np.flatnonzero(log_probs > -np.inf)] * len(ranks))


def _listed(policy: TrajectoryDistribution, listed: list[Ints]) -> tuple[Ints, Floats]:
    """The moves (path, T, agent) and log-probabilities of all combinations of the agents' paths."""
    problem, count = policy.problem, math.prod(map(len, listed))
    shape = (count, problem.horizon, problem.n_agents)
    moves, log_probs = np.empty(shape, np.min_scalar_type(-problem.n_moves)), np.empty(count)
    for rows in batches(count, 8 * problem.horizon * problem.n_agents):
        paths = joint_paths(listed, rows)
        moves[rows] = problem.passive.moves_between(paths[:, :-1], paths[:, 1:])[0]
        log_probs[rows] = policy.log_prob_states(paths)
    return moves, log_probs


def _sampled(policy: TrajectoryDistribution) -> tuple[Ints, Floats]:
    problem = policy.problem
    rows = next(batches(policy.affordable_samples, problem.horizon * problem.n_agents))
    paths = policy.sample_states(rows.stop, np.random.default_rng(0))
    return problem.passive.moves_between(paths[:, :-1], paths[:, 1:])[0], np.zeros(len(paths))


def own_paths(problem: Problem) -> list[Ints]:
    """Each agent's paths, (path, T+1). The list is empty if their combinations are too many."""
    paths = [np.array([[start]]) for start in problem.starts]
    for _ in range(problem.horizon):
        for agent, own in enumerate(paths):
            states = np.tile(problem.starts, (len(own), 1))
            states[:, agent] = own[:, -1]
            targets, log_passive = problem.passive.moves(states)
            rows, moves = np.nonzero(log_passive[:, agent] > -np.inf)
            paths[agent] = np.column_stack([own[rows], targets[rows, agent, moves]])
            if math.prod(map(len, paths)) * problem.horizon * len(paths) > MAX_LISTED_MOVES:
                return []
    return paths


def joint_paths(paths: list[Ints], rows: slice = slice(None)) -> Ints:
    """These ``rows`` of all combinations of ``own_paths``, agent 0 slowest: (path, T+1, agent)."""
    sizes = np.array([len(own) for own in paths])
    numbers, strides = np.arange(*rows.indices(sizes.prod())), sizes.prod() // sizes.cumprod()
    picks = numbers // strides[:, None] % sizes[:, None]
    return np.stack([own[pick] for own, pick in zip(paths, picks, strict=True)], axis=2)
