"""Guides: the integer programme's likeliest visits, which lead runs to the cold end by another way.

While it is warm, spare agents gather around the quorums that are met, and take turns there. Colder,
they do better to meet more quorums, but by then no move takes them there: runs that only cool are
caught by a transition of the first order. A guided run starts at β = 0 with each agent drawn to its
own visits of the guide, and the ties take over from that pull as β rises. Its Z is as absolute as
any other's, since the agents are independent at the start.
"""

from functools import cached_property

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.solvers.bounds.programme import Programme
from klcontrol.solvers.monte_carlo.network import Network

# Depths are β × the largest reward.
MELTED, RELEASED = 3.5, 8.0  # guided runs warm up no further; and where their pull ends
_WARM_GUIDE, _COLD_GUIDE = 10.0, 3000.0
_HOLD = 1.5  # nats by which a guide's visit outweighs the way there
_ALIKE = 0.7  # of its visits; a guide that shares more with another adds nothing
_GRADES, _SHORTFALLS = 4, 5


class Guides:
    """``paths`` (guide, time, agent) are the likeliest at the coldest β, and at a warmer one.

    A particle's *region* says which guide it shares most visits with, about how many, and how many
    posts fewer it holds.
    """

    def __init__(self, network: Network, programme: Programme | None, coldest: float) -> None:
        self._network, self.pulls, paths = network, list[Floats](), list[Ints]()
        self._marks, self._most_held, graph = list[Floats](), 0, network.graph
        depth, has_seats = coldest * network.largest, np.diff(graph.visits["first_seat"]) > 0
        depths = [min(depth, _COLD_GUIDE)] + [_WARM_GUIDE] * (depth > 2 * _WARM_GUIDE)
        at_rest = network.level(0.0, 0.0)[0].legs
        for depth in depths if depths[0] >= MELTED else ():
            path = programme.likeliest_visits(network.largest / depth) if programme else None
            if path is None or network.problem.payoffs.of_paths(path[None])[0] == -np.inf:
                break
            paths.append(path)
            particle = network.particles(path[None])
            arcs = graph.arcs[particle[particle >= 0]]
            arcs, pull = arcs[has_seats[arcs["target"]]], np.zeros(len(network.node))
            # With one stage there are no turns to take, and cooling alone does well.
            if network.shape[1] > 3 and len(arcs) and self._shared(particle).max() < _ALIKE:
                pull[arcs["target"]] = _HOLD - at_rest[arcs["leg"]]
                self.pulls.append(pull)
                self._most_held = max(self._most_held, int(network.posts_held(particle)[0]))
                self._marks.append((pull > 0)[graph.arcs["target"]] / len(arcs))
        self.paths = np.array(paths, np.int64)
        self.n_regions = max(1, _GRADES * _SHORTFALLS * len(self.pulls))

    def _shared(self, particles: Ints) -> Floats:
        """The share of each guide's visits that particles make, (guide, ...); 0 without guides."""
        shares = [marks[particles].sum(axis=(-2, -1)) for marks in self._marks]
        return np.array(shares or [np.zeros(particles.shape[:-2])])

    def regions(self, particles: Ints) -> Ints:
        shares = self._shared(particles)
        grades = np.minimum(_GRADES * shares.max(axis=0), _GRADES - 1).astype(np.int64)
        short = (self._most_held - self._network.posts_held(particles)).clip(0, _SHORTFALLS - 1)
        return np.asarray((shares.argmax(axis=0) * _GRADES + grades) * _SHORTFALLS + short)

    @cached_property
    def _shared_rewards(self) -> Floats:
        network = self._network
        return network.problem.payoffs.of_paths(self.paths) - network.own_rewards(self.paths)

    def lower_bound(self, beta: float) -> float:
        """The log weight of all paths with a guide's visits, which log Z is certain to reach."""
        if not len(self.paths):
            return -np.inf
        network, particles = self._network, self._network.particles(self.paths)
        log_legs = network.level(beta, np.inf)[0].legs[network.graph.arcs["leg"][particles]]
        return float((log_legs.sum(axis=(1, 2)) + beta * self._shared_rewards).max())
