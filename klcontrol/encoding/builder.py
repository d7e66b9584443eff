"""A problem as a compact factor graph whose distribution is p*.

Variables, in order: an agent's node for each layer of ``Reach``; the row of the batch of starts;
the sites; the head counts (see ``counting``).

Factors, in order: one for each layer's edges, which carries q and the rewards on an agent's own
state; one that ties each site to its layer; the links of the tallies; the reward tables.

Every log weight is ``log_base + reward / λ``, so one graph and one plan serve all λ.
"""

import math
from collections.abc import Hashable
from functools import cached_property

import numpy as np

from inference.graph import MAX_LOG_WEIGHT, FactorGraph
from inference.packed import Packed
from inference.support.arrays import Bools, Floats, Ints, offsets, ranges
from inference.support.limits import Limits
from klcontrol.encoding.counting import count_heads
from klcontrol.model.problem import Problem, checked_lam
from klcontrol.model.reach import Reach, explore


class Encoding:
    """The factor graph of what ``reach`` covers.

    Attributes
    ----------
    graph
        Its weights are the base: log q on edges, -inf where forbidden, 0 elsewhere.
    reward
        The finite reward of each weight.
    first_tie, first_link, first_table
        Where those kinds of factor start.
    table_layers
        The layers of each reward table's agents.
    """

    def __init__(self, reach: Reach, agent_rank: Ints | None = None) -> None:
        problem, n_layers = reach.problem, reach.n_layers
        self.problem, self.reach = problem, reach
        self.agent_rank = np.arange(problem.n_agents) if agent_rank is None else agent_rank
        self.counting = counting = count_heads(reach, self.agent_rank)
        n_sites, n_links = len(counting.site_layer), len(counting.site)
        self.batch_variable, self.first_site = n_layers, n_layers + 1
        self.first_count = self.first_site + n_sites
        self.first_tie, self.first_link = n_layers, n_layers + n_sites
        self.first_table = self.first_link + n_links

        layers = np.arange(n_layers)
        previous = np.where(layers % reach.steps, layers - 1, self.batch_variable)

        tie_sizes = reach.sizes[counting.site_layer]
        tie_entries = np.empty((tie_sizes.sum(), 2), np.int32)
        tie_entries[:, 0] = ranges(0 * tie_sizes, tie_sizes)
        tie_entries[:, 1] = counting.node_site[self.tie_nodes]

        # A chain has no count before its first link, and none after its last.
        after = self.first_count + np.cumsum(~counting.is_last) - 1
        link_scopes = np.stack([np.roll(after, 1), self.first_site + counting.site, after], axis=1)
        held = np.stack([~counting.is_first, np.ones(n_links, np.bool_), ~counting.is_last], axis=1)
        link_sizes = counting.entry_start[1:] - counting.entry_start[:-1]

        self.table_layers, tables = _reward_tables(reach)
        table_arities = np.array([len(scope) for scope in self.table_layers], np.int64)
        table_sizes = np.array([len(table) for table in tables], np.int64)

        n_edges = len(reach.move)
        coupled = np.concatenate([np.zeros(len(tie_entries)), counting.reward, *tables])
        reward, base = np.zeros(n_edges + len(coupled)), np.zeros(n_edges + len(coupled))
        reward[n_edges:], base[:n_edges] = coupled, reach.log_passive
        _add_own_rewards(reach, reward)
        forbidden = reward == -np.inf
        base[forbidden], reward[forbidden] = -np.inf, 0.0
        self.reward = reward

        arities = np.concatenate([np.full(self.first_link, 2), held.sum(axis=1), table_arities])
        sizes = np.concatenate([np.diff(reach.edge_start), tie_sizes, link_sizes, table_sizes])
        sparse = np.arange(len(sizes)) < self.first_table
        counts = counting.size_after[~counting.is_last]
        tie_scopes = [counting.site_layer, self.first_site + np.arange(n_sites)]
        self.graph = Packed(
            cardinalities=np.concatenate(
                [reach.sizes, [len(reach.starts)], counting.site_size, counts]
            ),
            scope_start=offsets(arities),
            scopes=np.concatenate(
                [
                    np.stack([previous, layers], axis=1).ravel(),
                    np.stack(tie_scopes, axis=1).ravel(),
                    link_scopes[held],
                    *self.table_layers,
                ]
            ),
            weight_start=offsets(sizes),
            log_weights=base,
            sparse=sparse,
            entry_start=offsets(sizes * arities * sparse),
            entry_states=np.concatenate(
                [
                    reach.ends.ravel(),
                    tie_entries.ravel(),
                    counting.entries[np.repeat(held, link_sizes, axis=0)],
                ]
            ),
        )

    @cached_property
    def tie_nodes(self) -> Ints:
        """The node of each weight of the factors that tie sites to layers."""
        layers = self.counting.site_layer
        return ranges(self.reach.node_start[layers], self.reach.sizes[layers])

    @cached_property
    def link_layer(self) -> Ints:
        """The layer, which is the agent and the time, of each link."""
        return self.counting.site_layer[self.counting.site]

    def weights_of(self, first: int, end: int) -> slice:
        """Where the weights of the factors ``first:end`` lie."""
        return slice(self.graph.weight_start[first], self.graph.weight_start[end])

    @cached_property
    def largest_reward(self) -> float:
        return float(max(self.reward.max(), -self.reward.min()))

    def log_weights(self, lam: float) -> Floats:
        if self.largest_reward / lam > MAX_LOG_WEIGHT:
            raise ValueError(
                f"a reward of {self.largest_reward:g} is over {MAX_LOG_WEIGHT:g} times λ = "
                f"{lam:g}, where double precision no longer resolves the moves; raise λ"
            )
        weights = self.reward / lam
        weights += self.graph.log_weights
        return weights

    def final_catches(self) -> tuple[Ints, Ints]:
        """The weights that complete a quorum at the horizon, and that quorum for each."""
        counting, link = self.counting, self.counting.link
        final: Bools = self.reach.agent_and_time(self.link_layer)[1] == self.problem.horizon
        entries = np.flatnonzero(counting.completes & final[link])
        return self.graph.weight_start[self.first_link] + entries, counting.quorum[link[entries]]

    def catch_probabilities(self, probabilities: Floats) -> Floats:
        """Each quorum's chance to be met at the horizon, from the probability of each weight."""
        weights, quorums = self.final_catches()
        count = len(self.problem.payoffs.quorums.state)
        return np.minimum(np.bincount(quorums, probabilities[weights], count), 1.0)

    def names(self) -> list[tuple[Hashable, ...]]:
        """The variables' names, as ``factor_graph`` describes them."""
        reach, counting = self.reach, self.counting

        def agents_and_times(layers: Ints) -> list[tuple[int, int]]:
            agents, times = reach.agent_and_time(layers)
            return list(zip(agents.tolist(), times.tolist(), strict=True))

        inner = ~counting.is_last
        links = zip(
            counting.quorum[inner].tolist(), agents_and_times(self.link_layer[inner]), strict=True
        )
        return [
            *(("x", *pair) for pair in agents_and_times(np.arange(reach.n_layers))),
            ("start",),
            *(("site", *pair) for pair in agents_and_times(counting.site_layer)),
            *(("count", quorum, t, agent) for quorum, (agent, t) in links),
        ]


def _add_own_rewards(reach: Reach, of_edges: Floats) -> None:
    """Write on each edge what its agent earns on arrival. Only scored steps are looked at."""
    payoffs = reach.problem.payoffs
    agents, times = reach.agent_and_time(np.arange(reach.n_layers))
    layers = np.flatnonzero(sum((table.row[times] >= 0 for table in payoffs.own), 0 * times))
    sizes, counts = reach.sizes[layers], np.diff(reach.edge_start)[layers]
    states = reach.state[ranges(reach.node_start[layers], sizes)]
    earned = payoffs.own_rewards(times[layers].repeat(sizes), agents[layers].repeat(sizes), states)
    edges = ranges(reach.edge_start[layers], counts)
    of_edges[edges] = earned[offsets(sizes)[:-1].repeat(counts) + reach.ends[edges, 1]]


def _reward_tables(reach: Reach) -> tuple[list[Ints], list[Floats]]:
    """Cut each reward table down to the reachable states, once for each time that it scores."""
    scored = [
        (table, t, table.agents * reach.steps + t - reach.now - 1)
        for table in reach.problem.payoffs.tables
        for t in range(reach.now + 1, reach.problem.horizon + 1)
        if table.row[t] >= 0
    ]
    size = sum(math.prod(reach.sizes[layers].tolist()) for _, _, layers in scored)
    reach.limits.check(64.0 * size, "the reward tables", "score them at fewer times")
    tables = []
    for table, t, _ in scored:
        states = [reach.state[reach.nodes(agent, t)] for agent in table.agents]
        tables.append(table.values[table.row[t]][np.ix_(*states)].ravel())
    return [layers for _, _, layers in scored], tables


def named_graph(encoding: Encoding, lam: float) -> FactorGraph:
    """The graph at λ, with variables named and each agent's states named by their positions."""
    reach, graph = encoding.reach, encoding.graph
    states: list[int | list[Hashable]] = list(graph.cardinalities.tolist())
    for layer in range(reach.n_layers):
        nodes = reach.state[reach.node_start[layer] : reach.node_start[layer + 1]]
        positions = reach.problem.to_positions(nodes).tolist()
        states[layer] = [tuple(p) if isinstance(p, list) else p for p in positions]
    variables = dict(zip(encoding.names(), states, strict=True))
    return FactorGraph.from_packed(graph._replace(log_weights=encoding.log_weights(lam)), variables)


def factor_graph(problem: Problem, lam: float) -> FactorGraph:
    """Return the factor graph whose distribution is p* and whose total weight is Z.

    Its variables are ``("x", agent, t)``, over the positions that the agent can reach;
    ``("site", agent, t)``, which quorum's state the agent is in, or 0; ``("count", quorum, t,
    agent)``, the heads up to that agent, capped at the quorum; and ``("start",)``, of one state.
    """
    lam = checked_lam(lam)
    return named_graph(Encoding(explore(problem, Limits())), lam)
