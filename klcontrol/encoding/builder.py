"""A problem as a compact factor graph whose distribution is p*.

Variables, in order: an agent's node for each layer of ``Reach``; the row of the batch of starts;
the sites (see ``counting``); the crossings (see ``collisions``); the head counts; whether a spot is
taken.

Factors come in blocks, one for each ``Role``.

Every log weight is ``log_base + reward / λ``, so one graph and one plan serve all λ.
"""

from collections.abc import Hashable
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from inference.graph import FactorGraph
from inference.packed import Packed
from inference.support.arrays import Bools, Floats, Ints, offsets, ranges
from inference.support.limits import Limits
from klcontrol.encoding.blocks import Block, table_block
from klcontrol.encoding.collisions import Contests
from klcontrol.encoding.counting import count_heads
from klcontrol.model.problem import Problem, check_reward_scale, checked_lam, checked_problem
from klcontrol.model.reach import Reach, explore


class Role(IntEnum):
    """What a factor does."""

    MOVE = 0  # on an agent's positions before and after a step: q, and its own rewards
    SITE = 1  # on a position and its site: 1 where they agree
    LINK = 2  # of a count chain
    TABLE = 3  # on the positions that a shared table reads
    PAIR = 4  # on two agents' sites or crossings: 0 where they collide
    CLAIM = 5  # of a claim chain


class Encoding:
    """The factor graph of what ``reach`` covers. Without ``apart``, it lets agents collide.

    Attributes
    ----------
    graph
        Its weights are the base: log q on edges, -inf where forbidden, 0 elsewhere.
    reward
        The finite reward of each weight.
    role, layer, term
        For each factor: its ``Role``; its agent and time, as a layer of ``reach`` (for a table,
        its first agent's); and the number of the quorum or table that it pays, or -1.
    seen_layer, passed_layer
        The layer of each site and crossing, and of each variable that chains pass on.
    chained
        Whether claim chains keep the agents apart, rather than pair tables. By default they do if
        they take fewer weights.
    """

    def __init__(
        self,
        reach: Reach,
        agent_rank: Ints | None = None,
        chained: bool | None = None,
        *,
        apart: bool = True,
    ) -> None:
        self.problem, self.reach = checked_problem(reach.problem, "a factor graph"), reach
        self.agent_rank = np.arange(self.problem.n_agents) if agent_rank is None else agent_rank
        apart = apart and bool(self.problem.payoffs.separations)
        self.contests = contests = Contests(reach) if apart else None
        contested = contests.on_nodes.item if contests else None
        self.counting = counting = count_heads(reach, self.agent_rank, contested)
        self.link_layer = counting.site_layer[counting.site]
        self.batch_variable, self.first_site = reach.n_layers, reach.n_layers + 1
        self.seen_layer, seen = counting.site_layer, counting.site_size
        self.passed_layer = self.link_layer[~counting.is_last]
        counts, self.chained = counting.size_after[~counting.is_last], False
        if contests:
            self.seen_layer = np.append(self.seen_layer, contests.crossing_layer)
            seen = np.append(seen, contests.crossing_size)
        self.first_count = self.first_site + len(seen)

        blocks = [self._moves(), self._sites(), self._links(), table_block(reach)]
        roles = [Role.MOVE, Role.SITE, Role.LINK, Role.TABLE]
        if contests:
            self._claims = claims = contests.claims(counting, self.agent_rank)
            self.chained = claims.prefers_chains if chained is None else chained
            roles.append(Role.CLAIM if self.chained else Role.PAIR)
            if self.chained:
                blocks.append(claims.chains(self.first_site, self.first_count + len(counts)))
                self.passed_layer = np.append(self.passed_layer, claims.layer[~claims.is_last])
                counts = np.append(counts, np.full(len(self.passed_layer) - len(counts), 2))
            else:
                blocks.append(claims.pair_tables(self.first_site))
        lengths = [len(block.layer) for block in blocks]
        whole = Block._make(map(np.concatenate, zip(*blocks, strict=True)))
        self.role = np.array(roles).repeat(lengths)
        self.layer, self.term = whole.layer, whole.term
        self.first_link = sum(lengths[: Role.LINK])

        n_moves, weight_start = len(reach.move), offsets(whole.sizes)
        self.reward, base = np.zeros(weight_start[-1]), np.zeros(weight_start[-1])
        self.reward[n_moves:], base[:n_moves] = whole.reward, reach.log_passive
        _add_own_rewards(reach, self.reward)
        forbidden = self.reward == -np.inf
        base[forbidden], self.reward[forbidden] = -np.inf, 0.0
        sparse = np.array([len(block.entries) > 0 for block in blocks]).repeat(lengths)
        self.graph = Packed(
            np.concatenate([reach.sizes, [len(reach.starts)], seen, counts]),
            scope_start=offsets(whole.arities),
            scopes=whole.scopes,
            weight_start=weight_start,
            log_weights=base,
            sparse=sparse,
            entry_start=offsets(whole.sizes * whole.arities * sparse),
            entry_states=whole.entries,
        )

    def _moves(self) -> Block:
        reach, layers = self.reach, np.arange(self.reach.n_layers)
        before = np.where(layers % reach.steps, layers - 1, self.batch_variable)
        pairs = _pairs(layers, before, layers, reach.edge_start[1:] - reach.edge_start[:-1])
        block = Block(*pairs, reach.ends.ravel(), np.zeros(0))
        if not self.contests:
            return block
        held, crossing = np.ones((len(layers), 3), np.bool_), np.full(len(layers), -1)
        crossed = self.contests.crossing_layer
        crossing[crossed] = np.arange(self.first_count - len(crossed), self.first_count)
        held[:, 2] = crossing >= 0
        entries = np.column_stack([reach.ends, self.contests.edge_crossing])
        return block._replace(
            arities=held.sum(axis=1),
            scopes=np.column_stack([before, layers, crossing])[held],
            entries=entries[held.repeat(block.sizes, axis=0)],
        )

    def _sites(self) -> Block:
        layers = self.counting.site_layer
        sizes = self.reach.sizes[layers]
        entries = np.empty((len(self.site_nodes), 2), np.int32)
        entries[:, 0] = ranges(0 * sizes, sizes)
        entries[:, 1] = self.counting.node_site[self.site_nodes]
        pairs = _pairs(layers, layers, self.first_site + np.arange(len(layers)), sizes)
        return Block(*pairs, entries.ravel(), np.zeros(len(entries)))

    def _links(self) -> Block:
        counting = self.counting
        after = self.first_count + (~counting.is_last).cumsum() - 1
        scopes = np.array([after - ~counting.is_last, self.first_site + counting.site, after]).T
        # A chain has no count before its first link, and none after its last.
        held = np.array([~counting.is_first, np.ones(len(after), bool), ~counting.is_last]).T
        factors = self.link_layer, counting.quorum, held.sum(axis=1), counting.n_entries
        entries = counting.entries[held.repeat(counting.n_entries, axis=0)]
        return Block(*factors, scopes[held], entries, counting.reward)

    def factors(self, role: Role) -> Ints:
        """The factors of one role."""
        return np.flatnonzero(self.role == role)

    @cached_property
    def site_nodes(self) -> Ints:
        """The node of each weight of the site factors."""
        layers = self.counting.site_layer
        return ranges(self.reach.node_start[layers], self.reach.sizes[layers])

    @cached_property
    def largest_reward(self) -> float:
        return float(max(self.reward.max(), -self.reward.min()))

    def log_weights(self, lam: float) -> Floats:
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
        crossings, taken = agents_and_times(self.seen_layer[len(counting.site_layer) :]), []
        if self.chained:
            claims, passed = self._claims, ~self._claims.is_last
            owners = agents_and_times(claims.layer[passed])
            taken = list(zip(claims.spot[passed].tolist(), owners, strict=True))
        return [
            *(("x", *pair) for pair in agents_and_times(np.arange(reach.n_layers))),
            ("start",),
            *(("site", *pair) for pair in agents_and_times(counting.site_layer)),
            *(("crossing", *pair) for pair in crossings),
            *(("count", quorum, t, agent) for quorum, (agent, t) in links),
            *(("taken", spot, t, agent) for spot, (agent, t) in taken),
        ]


def _pairs(
    layers: Ints, first: Ints, second: Ints, sizes: Ints
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """The head of a block whose factors have two variables, and pay no shared term."""
    scopes = np.array([first, second]).ravel("F")
    return layers, np.full(len(layers), -1), np.full(len(layers), 2), sizes, scopes


def _add_own_rewards(reach: Reach, of_edges: Floats) -> None:
    """Write on each edge what its agent earns by it. Only scored steps are looked at."""
    payoffs = reach.problem.payoffs.by_states
    agents, times = reach.agent_and_time(np.arange(reach.n_layers))
    layers = np.flatnonzero(sum((table.row[times] >= 0 for table in payoffs.own), 0 * times))
    sizes, counts = reach.sizes[layers], np.diff(reach.edge_start)[layers]
    states = reach.state[ranges(reach.node_start[layers], sizes)]
    earned = payoffs.own_rewards(times[layers].repeat(sizes), agents[layers].repeat(sizes), states)
    edges = ranges(reach.edge_start[layers], counts)
    of_edges[edges] = earned[offsets(sizes)[:-1].repeat(counts) + reach.ends[edges, 1]]
    if reach.problem.payoffs.moves:
        of_edges[: len(reach.move)] += reach.move_rewards()


def named_graph(encoding: Encoding, lam: float) -> FactorGraph:
    """The graph at λ, with variables named and each agent's states named by their positions."""
    reach, graph = encoding.reach, encoding.graph
    states: list[int | list[Hashable]] = list(graph.cardinalities.tolist())
    for layer in range(reach.n_layers):
        nodes = reach.state[reach.node_start[layer] : reach.node_start[layer + 1]]
        positions = reach.problem.to_positions(nodes).tolist()
        states[layer] = [tuple(p) if isinstance(p, list) else p for p in positions]
    variables = dict(zip(encoding.names(), states, strict=True))
    check_reward_scale(encoding.largest_reward, lam)
    return FactorGraph.from_packed(graph._replace(log_weights=encoding.log_weights(lam)), variables)


def factor_graph(problem: Problem, lam: float) -> FactorGraph:
    """Return the factor graph whose distribution is p* and whose total weight is Z.

    Its variables are ``("x", agent, t)``, over the positions that the agent can reach;
    ``("site", agent, t)``, which of the states that a quorum or a collision looks at the agent is
    in, or 0; ``("count", quorum, t, agent)``, the heads up to that agent, capped at the quorum; and
    ``("start",)``, of one state. ``NoCollisions`` may add ``("crossing", agent, t)``, between which
    two states it moved, or 0, and ``("taken", spot, t, agent)``, whether an agent up to that one is
    in some state or on some crossing.
    """
    problem = checked_problem(problem, "a factor graph")
    lam = checked_lam(lam)
    return named_graph(Encoding(explore(problem, Limits())), lam)


def time_layout(graph: FactorGraph) -> dict[Any, tuple[float, float]]:
    """Return ``positions`` for ``draw_factor_graph``, for a graph made by ``factor_graph``.

    Time runs to the right, and each agent has a row. Below and right of a position lies its site,
    and right of that are the head counts, which pass from agent to agent.
    """
    names: list[Any] = graph.variables
    places: dict[Any, tuple[tuple[int, int], float]] = {}
    for name in names:
        match name:
            case ("x", agent, t):
                places[name] = (t, 0), agent
            case ("site", agent, t):
                places[name] = (t, 1), agent + 0.4
            case ("count", quorum, t, agent):
                places[name] = (t, 2 + quorum), agent + 0.4
            case ("crossing", agent, t):
                places[name] = (t, -1), agent + 0.4
            case ("taken", spot, t, agent):
                places[name] = (t, len(names) + spot), agent + 0.4
            case ("start",):
                places[name] = (0, 0), max(n[1] for n in names if n[0] == "x") / 2
            case _:
                raise ValueError(f"{name!r} is not a variable of klcontrol.factor_graph")
    columns = sorted({column for column, _ in places.values()})
    x = {column: float(number) for number, column in enumerate(columns)}
    return {name: (x[column], -float(row)) for name, (column, row) in places.items()}
