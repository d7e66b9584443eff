"""A problem as a network of visits, with all else summed out of each agent's paths."""

from functools import cached_property

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, offsets, ranges
from inference.support.compiled import kernel
from klcontrol.model.reach import Reach
from klcontrol.solvers.bounds.ties import Ties
from klcontrol.solvers.monte_carlo.kernels import legs
from klcontrol.solvers.monte_carlo.kernels.chains import backward, forward, gather
from klcontrol.solvers.monte_carlo.kernels.records import (
    ARC,
    FREE,
    MARK,
    NO_VISIT,
    PLEDGE,
    VISIT,
    Desk,
    Graph,
    Level,
    plain,
)
from klcontrol.solvers.monte_carlo.kernels.roles import fits
from klcontrol.solvers.monte_carlo.seating import Seating

_ARCS_PER_EDGE = 4  # past this, it is cheaper to keep every node as a visit
_BAND = 256  # the most spots that lie between two pledges
_BYTES_PER_ARC, _WORK_OF_NODE = 120, 10.0


class Network:
    """Nodes are those of ``reach``, then each agent's start, then each agent's end.

    Attributes
    ----------
    node
        That of each visit.
    edges
        The edge of ``reach`` that each of ``moves`` is; those past its last lead to the ends.
    """

    def __init__(self, reach: Reach) -> None:
        self.ties = ties = Ties(reach)
        self.reach, self.problem, self.seating = reach, reach.problem, Seating(ties)
        everyone = np.arange(self.problem.n_agents)
        self.agent = np.append(ties.agent, everyone)
        self.time = np.append(ties.time, 0 * everyone + self.problem.horizon + 1)
        self.state = np.append(ties.state, 0 * everyone)

        # Agents of one kind share what lies ahead of a *stop*: a time and a state.
        kind = ties.kinds()
        keys = (self.time * len(kind) + kind[self.agent]) * (self.state.max() + 1) + self.state
        _, one, stop = np.unique(keys, return_index=True, return_inverse=True)
        is_visit = self._visits(stop)
        self.moves = self._moves(is_visit)
        node = np.flatnonzero(is_visit)
        self.node = node = node[np.lexsort((self.state[node], self.time[node], self.agent[node]))]
        self.times, stage = np.unique(self.time[node], return_inverse=True)
        self._visit = np.full(len(stop), NO_VISIT)
        self._visit[node] = np.arange(len(node))

        stops, origin = np.unique(stop[node], return_inverse=True)
        self.origins = one[stops]
        counts = legs.weigh(self.moves, self.origins, 0.0, self.moves.reward, 0)[3]
        size = _BYTES_PER_ARC * float(counts[origin].sum())
        reach.limits.check(size, "the ways between the agents' visits", "shorten the horizon")
        self._n_legs = int(counts.sum())
        ends = legs.weigh(self.moves, self.origins, 0.0, self.moves.reward, self._n_legs)[0]
        leg = ranges(offsets(counts)[origin], counts[origin])
        source = np.arange(len(node)).repeat(counts[origin])
        by_stop = self.agent[node] * len(one) + stop[node]  # rising, as the visits do
        target = np.searchsorted(by_stop, self.agent[node[source]] * len(one) + stop[ends[leg]])
        order = np.argsort(target, kind="stable")
        self._arc_keys = target[order] * len(node) + source[order]
        arcs = np.zeros(len(order) + 1, ARC)
        for name, column in (("source", source), ("target", target), ("leg", leg)):
            arcs[name][:-1] = column[order]
        arcs["leg"][-1] = self._n_legs  # NO_VISIT indexes this arc, which adds nothing to a sum
        self.graph = self._graph(arcs, stage, kind)

    def _visits(self, stop: Ints) -> Bools:
        reach, kept = self.reach, np.zeros(stop.max() + 1, np.bool_)
        n_nodes = len(reach.state)
        kept[stop[self.seating.watched]] = kept[stop[n_nodes:]] = True
        sizes = np.bincount(reach.node_layer, kept[stop[:n_nodes]]).reshape(-1, reach.steps)
        pairs = ((sizes.cumsum(axis=1) - sizes) * sizes).sum()
        return np.asarray(kept[stop] | (pairs > _ARCS_PER_EDGE * len(reach.move)))

    def _moves(self, is_visit: Bools) -> legs.Moves:
        reach, last = self.reach, np.flatnonzero(self.time == self.problem.horizon)
        source, free = np.append(reach.source, last), np.zeros(len(last))
        target = np.append(reach.target, len(self.ties.agent) + self.agent[last])
        reward = np.append(self.seating.own, free)
        edges = np.flatnonzero(reward > -np.inf)
        self.edges = edges = edges[np.argsort(source[edges], kind="stable")]
        first = offsets(np.bincount(source[edges], minlength=len(is_visit)))
        log_passive = np.append(reach.log_passive, free)[edges]
        return legs.Moves(first, source[edges], target[edges], log_passive, reward[edges], is_visit)

    def _graph(self, arcs: np.ndarray, stage: Ints, kind: Ints) -> Graph:
        reach, seating, node = self.reach, self.seating, self.node
        visits, n_stages = np.zeros(len(node) + 1, VISIT), len(self.times)
        visits["stage"][:-1], visits["state"][:-1] = stage, self.state[node]
        visits["entry"][:-1] = node - reach.node_start[reach.node_layer.take(node, mode="clip")]
        visits["first_arc"] = offsets(np.bincount(arcs["target"][:-1], minlength=len(node)))

        on_edge = seating.place >= len(reach.state)
        edges, place = seating.place[on_edge] - len(reach.state), seating.place.copy()
        ends = self._visit[reach.source[edges]], self._visit[reach.target[edges]]
        place[~on_edge] = self._visit[place[~on_edge]]
        place[on_edge] = len(node) + self._arcs(*ends)
        first_seat = offsets(np.bincount(place, minlength=len(node) + len(arcs) - 1))
        visits["first_seat"] = first_seat[: len(visits)]
        arcs["first_seat"] = first_seat[len(node) :]
        visits["seats_on_arcs"][ends[1]] = True

        ties = seating.records(self.times)
        spots, visits["spot"] = ties["spot"][seating.tie], -1
        visits["spot"][place[spots >= 0]] = spots[spots >= 0]
        at_spot = np.full((len(kind), ties["spot"].max(initial=-1) + 1), -1)
        there = np.flatnonzero(visits["spot"] >= 0)
        at_spot[self.agent[node[there]], visits["spot"][there]] = there
        layers = np.arange(len(kind))[:, None] * n_stages + np.arange(n_stages + 1)
        first = np.searchsorted(self.agent[node] * n_stages + stage, layers)
        # Half of the moves centre on quorums, however many other ties there are.
        pools = [seating.tie[~on_edge & side] for side in (spots >= 0, spots < 0)]
        foci = [np.resize(pool, max(map(len, pools))) if len(pool) else pool for pool in pools]
        seats = seating.tie[np.argsort(place, kind="stable")]
        posts = np.flatnonzero(ties["spot"] >= 0)
        posts = posts[ties["stage"][posts] == ties["stage"][posts].max(initial=0)]
        rest = seating.members, seating.values, first, at_spot, kind, np.concatenate(foci), posts
        return Graph(visits, arcs, seats, ties, *rest)

    def _arcs(self, sources: Ints, targets: Ints) -> Ints:
        return np.searchsorted(self._arc_keys, targets * len(self.node) + sources)

    @property
    def shape(self) -> tuple[int, int]:
        """That of a particle."""
        return self.problem.n_agents, len(self.times)

    @cached_property
    def has_constraints(self) -> bool:
        """Whether a tie forbids anything."""
        return bool(np.isinf(self.graph.ties["reward"]).any() or np.isinf(self.graph.values).any())

    @cached_property
    def largest(self) -> float:
        """The most, in size, that one tie pays, or one move."""
        ties = self.graph.ties
        paid = ties["reward"] * np.where(ties["each"], ties["size"], 1)
        parts = paid, self.graph.values, self.moves.reward
        return max(float(abs(part).max(initial=0.0, where=part > -np.inf)) for part in parts)

    @property
    def span(self) -> float:
        """About the most that the reward changes by when a few agents change their minds."""
        return self.largest * max(1, len(self.times) - 2) or 1e-300

    def alone_log_z(self, level: Level) -> float:
        """The agents' log Z if each were alone."""
        return float(level.alone["behind"][self.graph.first[:, 0]].sum())

    def desk(self) -> Desk:
        graph, marks = self.graph, np.zeros(len(self.node), MARK)
        at, entries, pins = np.full((3, *self.shape), FREE, np.int32)
        heads, pledges = np.zeros(len(graph.ties), np.int32), graph.at_spot.shape[1] + 1
        return Desk(at, heads, entries, marks, pins, np.zeros(pledges, PLEDGE), np.zeros(1))

    @cached_property
    def first_move(self) -> Ints:
        """For each of ``moves``, its number if it leaves a start, and else -1."""
        is_first = self.time[self.moves.source] == self.reach.now
        return np.where(is_first, self.reach.move.take(self.edges, mode="clip"), -1)

    def leg_means(self, beta: float, values: Floats) -> Floats:
        """For the legs from the starts, the mean sum of ``values``, which are by ``moves``."""
        starts = self.origins[self.time[self.origins] == self.reach.now]
        return legs.weigh(self.moves, starts, beta, values, self._n_legs)[2]

    @cached_property
    def _band_shape(self) -> tuple[int, int, int]:
        n_spots = self.graph.at_spot.shape[1]
        shape = int(self.graph.kind.max()) + 1, n_spots, min(n_spots, _BAND)
        self.reach.limits.check(16.0 * np.prod(shape), "the ways between quorums", "use fewer")
        return shape

    def level(
        self, beta: float, penalty: float, guide: Floats | None = None
    ) -> tuple[Level, Floats, float]:
        """The weights at one temperature, each leg's mean reward, and the work that they took."""
        moves, desk = self.moves, self.desk()
        guide = np.zeros(len(self.node)) if guide is None else guide
        _, weights, means, _, seen = legs.weigh(
            moves, self.origins, beta, moves.reward, self._n_legs + 1
        )
        weights[-1] = means[-1] = 0.0
        between = np.full(self._band_shape, -np.inf)
        in_logs = float(beta), float(penalty), weights, desk.marks, between, guide
        level = Level(*in_logs, plain(weights), between, between)
        _link_spots(self.graph, level, desk, np.zeros(between.shape[:2], np.bool_))
        level = level._replace(plain_between=plain(between), fits=fits(self.graph, level))
        return level, means, _WORK_OF_NODE * seen + float(desk.work[0])

    def paths(
        self,
        beta: float,
        particles: Ints,
        rng: np.random.Generator,
        first_moves: Ints | None = None,
    ) -> Ints:
        """Draw the states (particle, time, agent) between the visits, given any first moves."""
        nodes = np.empty((*particles.shape[:2], self.reach.steps + 2), np.int64)
        nodes[:, :, 0] = self.node[self.graph.first[:, 0]]
        row, agent, stage = np.nonzero(particles >= 0)
        arcs = self.graph.arcs[particles[row, agent, stage]]
        places = np.ravel_multi_index((row, agent, self.times[stage] - self.reach.now), nodes.shape)
        ends = np.column_stack([self.node[arcs["source"]], self.node[arcs["target"]], places])
        ends = ends[np.argsort(arcs["source"], kind="stable")]
        moves = self.moves
        if first_moves is not None:
            wanted = first_moves[self.agent[moves.source]]
            other = (self.first_move >= 0) & (self.first_move != wanted)
            moves = moves._replace(log_passive=np.where(other, -np.inf, moves.log_passive))
        legs.trace(moves, beta, ends, rng, nodes.reshape(-1))
        return np.ascontiguousarray(self.state[nodes[:, :, :-1]].swapaxes(1, 2))

    def particles(self, paths: Ints) -> Ints:
        """The particles of feasible paths of states (path, time, agent), from the start on."""
        found = np.full((len(paths), *self.shape), NO_VISIT, np.int32)
        first, now = self.graph.first, self.reach.now
        last = np.tile(first[:, 0], (len(paths), 1))
        for stage, t in enumerate(self.times.tolist()[1:-1], 1):
            visit = self._visit[self.reach.find(t, paths[:, t - now])]
            found[:, :, stage] = np.where(visit >= 0, self._arcs(last, visit), NO_VISIT)
            last = np.where(visit >= 0, visit, last)
        found[:, :, -1] = self._arcs(last, first[:, -2])
        return found

    def posts_held(self, particles: Ints) -> Bools:
        """Which posts have their quorum, teams aside, in particles (..., agent, stage)."""
        graph, posts = self.graph, self.graph.ties[self.graph.posts]
        arcs = particles[..., posts["stage"].max(initial=0)]
        spots = graph.visits["spot"][graph.arcs["target"][arcs]]
        return np.asarray((spots[..., None] == posts["spot"]).sum(axis=-2) >= posts["size"])

    def own_rewards(self, paths: Ints) -> Floats:
        """What the agents of feasible paths of states (path, time, agent) earn on their legs."""
        reach, width = self.reach, len(self.agent)
        nodes = np.array([reach.find(t, paths[:, t]) for t in range(paths.shape[1])])
        keys = reach.source * width + reach.target
        order = np.argsort(keys, kind="stable")
        edges = order[np.searchsorted(keys, nodes[:-1] * width + nodes[1:], sorter=order)]
        return np.asarray(self.seating.own[edges].sum(axis=(0, 2)))

    def flows(self, beta: float, particles: Ints, shares: Floats) -> Floats:
        """The chance of each edge of ``reach``, given particles with these shares."""
        taken = particles >= 0
        of_arcs = np.bincount(particles[taken], shares[np.nonzero(taken)[0]])
        used = np.flatnonzero(of_arcs)
        used = used[np.argsort(self.graph.arcs["source"][used], kind="stable")]
        origins, ends = (self.node[self.graph.arcs[end][used]] for end in ("source", "target"))
        through = np.zeros(len(self.reach.move) + len(self.reach.state))
        through[self.edges] = legs.flows(
            self.moves, beta, origins, ends, of_arcs[used].astype(float)
        )
        return through[: len(self.reach.move)]


@kernel
def _link_spots(graph: Graph, level: Level, desk: Desk, known: Bools) -> None:
    """Fill in ``between``, and ``alone``, which is the desk's marks."""
    for agent in range(len(graph.kind)):
        kind, end = graph.kind[agent], graph.first[agent, -1] - 1
        for origin in range(graph.first[agent, 0], end):
            spot = graph.visits[origin].spot
            if spot < 0 or known[kind, spot]:
                continue
            known[kind, spot], desk.marks[origin].through, desk.marks[origin].plain = True, 0.0, 1.0
            for visit in range(origin + 1, end):
                later = graph.visits[visit].spot
                if later - spot > level.between.shape[2]:
                    break
                gather(graph, level, desk, visit, origin, 0.0)
                if later >= 0:
                    level.between[kind, later, later - spot - 1] = desk.marks[visit].through
        forward(graph, level, desk, agent)
        backward(graph, level, desk, agent)
