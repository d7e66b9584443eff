"""Greedy paths: at each step, a distribution's most probable joint move given the path so far.

Several *probes* are followed at once. They differ in how they break ties: ``ranks`` is (probe,
agent, move), as in ``move_search``. Paths are (probe, T+1, agent).
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from inference.arrays import Floats, Ints
from klcontrol.move_search import Found, best_listed, best_move, tied
from klcontrol.policy import Policy, TrajectoryDistribution, batches, given, of_moves
from klcontrol.problem import Problem
from klcontrol.reach import Reach

_MAX_DECISIONS = 2000  # for one joint move of a policy that is asked agent by agent
_MAX_MIXTURE_BOUNDS = 5000
_MAX_LISTED_MOVES = 2**25  # paths × steps × agents


class GreedyPaths(NamedTuple):
    """Paths, and whether every move of the first is certified to be the most probable."""

    paths: Ints
    certified: bool


@runtime_checkable
class HasGreedyPaths(Protocol):
    """A distribution that knows a better way to its greedy paths than listing all paths."""

    def greedy_paths(self, ranks: Ints) -> GreedyPaths: ...


def greedy_paths(policy: TrajectoryDistribution, ranks: Ints) -> GreedyPaths:
    """Follow any distribution, in the best way that it allows."""
    if isinstance(policy, HasGreedyPaths):
        return policy.greedy_paths(ranks)
    if not isinstance(policy, Policy):
        return _follow_listed(policy, ranks)
    if not policy.independent:
        # Unless a policy decides in its own way, each decision builds the whole table anyway.
        search = _from_table if type(policy).decide is Policy.decide else _from_conditionals
        return follow_states(policy.problem, partial(search, policy), ranks)
    paths = _starts(policy.problem, ranks)
    for t in range(policy.problem.horizon):
        moves = np.where(tied(policy.log_moves(t, paths[:, t])), ranks, np.inf).argmin(axis=-1)
        paths[:, t + 1] = policy.problem.step(paths[:, t], moves)
    return GreedyPaths(paths, True)


def _starts(problem: Problem, ranks: Ints) -> Ints:
    return np.tile(problem.starts, (len(ranks), problem.horizon + 1, 1))


def follow_states(
    problem: Problem, search: Callable[[int, Ints, Ints], Found], ranks: Ints
) -> GreedyPaths:
    """Follow a Markov policy. ``search(t, state, ranks)`` serves all probes in one joint state."""
    paths, certified = _starts(problem, ranks), True
    for t in range(problem.horizon):
        together: dict[bytes, list[int]] = {}
        for probe, state in enumerate(paths[:, t]):
            together.setdefault(state.tobytes(), []).append(probe)
        for probes in together.values():
            found = search(t, paths[probes[0], t], ranks[probes])
            paths[probes, t + 1] = problem.step(paths[probes, t], found.moves)
            certified &= found.certified or probes[0] > 0
    return GreedyPaths(paths, certified)


def _from_table(policy: Policy, t: int, state: Ints, ranks: Ints) -> Found:
    table = policy.log_moves(t, state[None])[0]
    best = np.flatnonzero(tied(table))
    moves = np.stack(np.unravel_index(best, (policy.problem.n_moves,) * len(state)), axis=1)
    return Found(np.array([best_listed(moves, table[best], own) for own in ranks]), True)


def _from_conditionals(policy: Policy, t: int, state: Ints, ranks: Ints) -> Found:
    @cache
    def bounds(first: tuple[int, ...]) -> Floats:
        def choose(log_probs: Floats, rows: slice, agents: slice) -> Ints:
            known = np.array([[*first, *[-1] * (len(state) - len(first))]])
            wanted = given(known)(log_probs, rows, agents)
            return np.where(wanted < 0, log_probs.argmax(axis=-1), wanted)

        moves, log_probs = policy.decide(t, state[None], choose)
        return np.asarray(
            of_moves(log_probs, moves)[0, : len(first)].sum() + log_probs[0, len(first)]
        )

    found = [best_move(bounds, own, _MAX_DECISIONS) for own in ranks]
    return Found(np.array([each.moves for each in found]), found[0].certified)


def follow_mixture(reach: Reach, log_shares: Floats, log_steps: Floats, ranks: Ints) -> GreedyPaths:
    """Follow a mixture of independent chains: (member,) shares, and (member, edge) steps."""
    problem = reach.problem
    paths, certified = _starts(problem, ranks), True
    for probe, own in enumerate(ranks):
        posterior = log_shares
        for t in range(problem.horizon):
            state = paths[probe, t]
            legal = problem.log_passive(state) > -np.inf
            edges = reach.first_edge[reach.find(t, state)][:, None] + legal.cumsum(axis=1) - 1
            table = np.where(legal, log_steps[:, edges], -np.inf)  # (member, agent, move)
            # Agents on whom the members agree go last, where the bound on them is exact.
            live = table[posterior > -np.inf]
            agents = np.argsort((live == live[0]).all(axis=(0, 2)), kind="stable")
            bounds = partial(_mixture_bounds, posterior, table[:, agents])
            found, moves = best_move(bounds, own, _MAX_MIXTURE_BOUNDS, agents), np.empty_like(state)
            moves[agents] = found.moves
            posterior = posterior + table[:, np.arange(len(state)), moves].sum(axis=1)
            paths[probe, t + 1] = problem.step(state, moves)
            certified &= found.certified or probe > 0
    return GreedyPaths(paths, certified)


def _mixture_bounds(log_shares: Floats, table: Floats, first: tuple[int, ...]) -> Floats:
    """Each member lets the later agents take the moves that it likes best."""
    depth = len(first)
    others = table[:, range(depth), first].sum(axis=1) + table[:, depth + 1 :].max(axis=2).sum(
        axis=1
    )
    return np.asarray(np.logaddexp.reduce((log_shares + others)[:, None] + table[:, depth]))


def _follow_listed(policy: TrajectoryDistribution, ranks: Ints) -> GreedyPaths:
    """Sum over all paths; where they are too many, count among samples."""
    problem = policy.problem
    own_paths = _own_paths(problem)
    moves, log_probs = _listed(policy, own_paths) if own_paths else _sampled(policy)
    paths = _starts(problem, ranks)
    for probe, own in enumerate(ranks):
        rows = np.flatnonzero(log_probs > -np.inf)
        for t in range(problem.horizon):
            rows = rows[np.lexsort(moves[rows, t].T)]
            taken = moves[rows, t]
            firsts = np.flatnonzero(np.diff(taken, axis=0, prepend=-1).any(axis=1))
            best = best_listed(taken[firsts], np.logaddexp.reduceat(log_probs[rows], firsts), own)
            paths[probe, t + 1] = problem.step(paths[probe, t], best)
            rows = rows[(taken == best).all(axis=1)]
    return GreedyPaths(paths, bool(own_paths))


def _own_paths(problem: Problem) -> list[Ints]:
    """Each agent's paths, (path, T+1). The list is empty if their combinations are too many."""
    paths = [np.array([[start]]) for start in problem.starts]
    for _ in range(problem.horizon):
        for agent, own in enumerate(paths):
            states = np.tile(problem.starts, (len(own), 1))
            states[:, agent] = own[:, -1]
            targets, log_passive = problem.moves(states)
            rows, moves = np.nonzero(log_passive[:, agent] > -np.inf)
            paths[agent] = np.column_stack([own[rows], targets[rows, agent, moves]])
            if math.prod(map(len, paths)) * problem.horizon * len(paths) > _MAX_LISTED_MOVES:
                return []
    return paths


def _listed(policy: TrajectoryDistribution, own_paths: list[Ints]) -> tuple[Ints, Floats]:
    """The moves (path, T, agent) and log-probabilities of all combinations of the agents' paths."""
    problem, sizes = policy.problem, np.array([len(own) for own in own_paths])
    count, strides = int(sizes.prod()), sizes.prod() // sizes.cumprod()
    shape = (count, problem.horizon, problem.n_agents)
    moves, log_probs = np.empty(shape, np.min_scalar_type(-problem.n_moves)), np.empty(count)
    for rows in batches(count, 8 * problem.horizon * problem.n_agents):
        picks = np.arange(rows.start, rows.stop) // strides[:, None] % sizes[:, None]
        paths = np.stack([own[pick] for own, pick in zip(own_paths, picks, strict=True)], axis=2)
        moves[rows] = problem.moves_between(paths[:, :-1], paths[:, 1:])[0]
        log_probs[rows] = policy.log_prob_states(paths)
    return moves, log_probs


def _sampled(policy: TrajectoryDistribution) -> tuple[Ints, Floats]:
    problem = policy.problem
    rows = next(batches(policy.affordable_samples, problem.horizon * problem.n_agents))
    paths = policy.sample_states(rows.stop, np.random.default_rng(0))
    return problem.moves_between(paths[:, :-1], paths[:, 1:])[0], np.zeros(len(paths))
