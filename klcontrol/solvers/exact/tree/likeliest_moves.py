"""The most probable joint move of p* among interchangeable agents, searched on a lookahead.

Agents that share no quorum, directly or through others, are searched apart. Within a group they
are taken in the order of their states, so a search that is cut short ignores their numbers too.

Summing over the moves of the agents not yet fixed bounds every completion, but loosely. An agent
that is coupled at the horizon only enters through a(m, s), its weight for first move m and site s.
Giving it max_m a(m, s) in place of Σ_m a(m, s) is a bound as well, and a close one.
"""

import math
from functools import cache

import numpy as np

from inference.exact.messages import Messages
from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from klcontrol.encoding.builder import Encoding, Role
from klcontrol.policies.move_search import Bounds, Found, best_move
from klcontrol.solvers.exact.tree.plan import TreePlan

# What a group may spend on one joint move, in terms. Loose bounds certify only small groups.
_SEARCH_TERMS = 6e6
_SMALL_GROUP_MOVES, _SMALL_GROUP_TERMS = 5**7, 2e8
_TERMS_PER_BOUND = 20_000  # asking the tree takes as long as this many terms


def likeliest_optimal_moves(
    plan: TreePlan, tree: Messages, order: Ints, ranks: Ints, effort: float
) -> Found:
    """The joint move under each of ``ranks``, on a lookahead whose agents stand in ``order``.

    ``effort`` is the share of the usual budget that the search may spend.
    """
    encoding, reach = plan.encoding, plan.encoding.reach
    weights = tree.log_weights[: len(reach.move)].copy()
    groups = _coupled_groups(encoding)
    sites = np.bincount(encoding.counting.site_layer // reach.steps, minlength=len(order))
    n_moves = np.diff(reach.edge_start)[:: reach.steps]
    discounts = _discounts(encoding, weights, sites)
    for factor, discount in discounts.values():
        tree.reweigh(factor, discount)

    moves, certified = np.empty(ranks.shape[:2], np.int64), True
    for group in groups:
        terms = _SEARCH_TERMS if (sites[group] <= 1).all() else 0
        if math.prod(n_moves[group].tolist()) <= _SMALL_GROUP_MOVES:
            terms = _SMALL_GROUP_TERMS
        budget = effort * terms / (_TERMS_PER_BOUND + plan.work / len(order))
        bounds = cache(_tree_bounds(encoding, tree, weights, group, discounts))
        for probe, own in enumerate(ranks):
            found = best_move(bounds, own, budget, order[group])
            moves[probe, order[group]] = found.moves
            certified &= found.certified or probe > 0
    return Found(moves, certified)


def _coupled_groups(encoding: Encoding) -> list[list[int]]:
    groups = [[agent] for agent in range(encoding.problem.n_agents)]
    agents, follows = encoding.link_layer // encoding.reach.steps, ~encoding.counting.is_first[1:]
    for a, b in set(zip(agents[:-1][follows].tolist(), agents[1:][follows].tolist(), strict=True)):
        if groups[a] is not groups[b]:
            small, large = sorted((groups[a], groups[b]), key=len)
            large += small
            for agent in small:
                groups[agent] = large
    return sorted(sorted(group) for agent, group in enumerate(groups) if group[0] == agent)


def _discounts(encoding: Encoding, weights: Floats, sites: Ints) -> dict[int, tuple[int, Floats]]:
    """By agent: the factor that ties its only site, and log max_m a(m, s) / Σ_m a(m, s) on it."""
    reach, counting, found = encoding.reach, encoding.counting, {}
    for site, layer in enumerate(counting.site_layer.tolist()):
        agent, step = divmod(layer, reach.steps)
        if sites[agent] == 1 and step == reach.steps - 1:
            layers = slice(layer - step, layer + 2)
            values = counting.node_site[reach.node_start[layer] : reach.node_start[layer + 1]]
            shares = np.zeros((counting.site_size[site], reach.problem.n_moves))
            chain = (reach.node_start[layers], reach.edge_start[layers], reach.ends, reach.move)
            _first_move_shares(*chain, weights, values, shares)
            found[agent] = encoding.factors(Role.SITE)[site], np.log(shares.max(axis=1)[values])
    return found


@kernel
def _first_move_shares(
    node_start: Ints,
    edge_start: Ints,
    ends: Ints,
    move: Ints,
    weights: Floats,
    last_sites: Ints,
    shares: Floats,
) -> None:
    """Write a(m, s) / Σ_m a(m, s) of one chain, as (site, move). All weights are finite."""
    steps, n_moves = len(node_start) - 1, shares.shape[1]
    # A node's weight for first move m is exp(scale[node]) × mass[node, m].
    scale, mass = np.zeros(1), np.zeros((1, n_moves))
    for step in range(steps):
        size = len(shares) if step == steps - 1 else node_start[step + 1] - node_start[step]
        new_scale, new_mass = np.full(size, -np.inf), np.zeros((size, n_moves))
        for summing in range(2):
            for edge in range(edge_start[step], edge_start[step + 1]):
                source, to = ends[edge, 0], ends[edge, 1]
                to, weight = last_sites[to] if step == steps - 1 else to, weights[edge]
                if not summing:
                    new_scale[to] = max(new_scale[to], scale[source] + weight)
                    continue
                factor = np.exp(scale[source] + weight - new_scale[to])
                for m in range(n_moves):
                    new_mass[to, m] += factor * (mass[source, m] if step else m == move[edge])
        for node in range(size):
            total = 1e-300
            for m in range(n_moves):
                total += new_mass[node, m]
            new_scale[node] += np.log(total)
            for m in range(n_moves):
                new_mass[node, m] /= total
                if step == steps - 1:
                    shares[node, m] = new_mass[node, m]
        scale, mass = new_scale, new_mass


def _tree_bounds(
    encoding: Encoding,
    tree: Messages,
    weights: Floats,
    group: list[int],
    discounts: dict[int, tuple[int, Floats]],
) -> Bounds:
    """Bounds for one group. They hold while no other group's factors change."""
    reach = encoding.reach
    fixed: list[int] = []  # the moves that the tree has been told
    undiscounted = 0

    def allow(k: int, move: int | None) -> None:
        edges = reach.edges(group[k], reach.now + 1)
        allowed = True if move is None else reach.move[edges] == move
        tree.reweigh(group[k] * reach.steps, np.where(allowed, weights[edges], -np.inf))

    def bounds(moves: tuple[int, ...]) -> Floats:
        nonlocal undiscounted
        depth = len(moves)
        for k in range(max(depth, len(fixed))):
            if fixed[k : k + 1] != list(moves[k : k + 1]):
                allow(k, moves[k] if k < depth else None)
        for k in range(min(undiscounted, depth + 1), max(undiscounted, depth + 1)):
            if group[k] in discounts:
                factor, discount = discounts[group[k]]
                tree.reweigh(factor, discount * (k > depth))
        fixed[:], undiscounted = moves, depth + 1
        layer, found = group[depth] * reach.steps, np.full(reach.problem.n_moves, -np.inf)
        edges = reach.edges(group[depth], reach.now + 1)
        found[reach.move[edges]] = tree.log_beliefs(layer, layer + 1)
        return found

    return bounds
