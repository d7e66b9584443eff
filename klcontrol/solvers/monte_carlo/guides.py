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
_NONE = np.zeros(1, np.int64)  # without guides there is one region


class Guides:
    """``paths`` (guide, time, agent) are the likeliest at the coldest β, and at a warmer one.

    A particle's *shortfall* is how many posts fewer it holds than the last guide. Its *region* says
    which post is vacant, if the shortfall is 1. Otherwise it says the shortfall, which guide the
    particle shares most visits with, and about how many.
    """

    def __init__(self, network: Network, programme: Programme | None, coldest: float) -> None:
        self._network, self.pulls, paths = network, list[Floats](), list[Ints]()
        self._marks, graph = list[Floats](), network.graph
        depth, has_seats = coldest * network.largest, np.diff(graph.visits["first_seat"]) > 0
        depths = [min(depth, _COLD_GUIDE)] + [_WARM_GUIDE] * (depth > 2 * _WARM_GUIDE)
        at_rest, self._held = network.level(0.0, 0.0)[0].legs, np.zeros(len(graph.posts), np.bool_)
        for depth in depths if depths[0] >= MELTED else ():
            path = programme.likeliest_visits(network.largest / depth) if programme else None
            if path is None or network.problem.payoffs.of_paths(path[None])[0] == -np.inf:
                break
            paths.append(path)
            particle = network.particles(path[None])
            arcs = graph.arcs[particle[particle >= 0]]
            arcs, pull = arcs[has_seats[arcs["target"]]], np.zeros(len(network.node))
            held = network.posts_held(particle)[0]
            is_new = self._shared(particle).max() < _ALIKE or (held != self._held).any()
            # With one stage there are no turns to take, and cooling alone does well.
            if network.shape[1] > 3 and len(arcs) and is_new:
                pull[arcs["target"]] = _HOLD - at_rest[arcs["leg"]]
                self.pulls.append(pull)
                self._marks.append((pull > 0)[graph.arcs["target"]] / len(arcs))
                self._held = held
        self.paths = np.array(paths, np.int64)
        self._rewards = network.problem.payoffs.of_paths(self.paths) if paths else np.zeros(0)
        self.best_reward = float(self._rewards.max()) if paths else np.inf
        by_guide = np.tile(np.arange(_SHORTFALLS), _GRADES * len(self.pulls))
        self.shortfalls = np.append(by_guide, [1] * int(self._held.sum())) if self.pulls else _NONE

    def _shared(self, particles: Ints) -> Floats:
        """The share of each guide's visits that particles make, (guide, ...); 0 without guides."""
        shares = [marks[particles].sum(axis=(-2, -1)) for marks in self._marks]
        return np.array(shares or [np.zeros(particles.shape[:-2])])

    def regions(self, particles: Ints) -> Ints:
        shares, held = self._shared(particles), self._network.posts_held(particles)
        grades = np.minimum(_GRADES * shares.max(axis=0), _GRADES - 1).astype(np.int64)
        short = (self._held.sum() - held.sum(axis=-1)).clip(0, _SHORTFALLS - 1)
        regions: Ints = (shares.argmax(axis=0) * _GRADES + grades) * _SHORTFALLS + short
        if (short == 1).any():
            vacant = held[short == 1][:, self._held].argmin(axis=1)
            regions[short == 1] = len(self.shortfalls) - 1 - vacant
        return regions

    def pulls_without_a_post(self) -> list[Floats]:
        """The last guide's pull, once for each post: its crew is let go, and all are kept off."""
        network, visits, found = self._network, self._network.graph.visits[:-1], []
        for spot in network.graph.ties["spot"][network.graph.posts[self._held]]:
            there, pull = visits["spot"] == spot, self.pulls[-1].copy()
            agents = network.agent[network.node]
            pull[np.isin(agents, agents[there & (pull > 0)])] = 0.0
            pull[(visits["state"] == visits["state"][there][0]) & (visits["spot"] >= 0)] = (
                -2 * _HOLD
            )
            found.append(pull)
        return found

    @cached_property
    def _shared_rewards(self) -> Floats:
        return self._rewards - self._network.own_rewards(self.paths)

    def lower_bound(self, beta: float) -> float:
        """The log weight of all paths with a guide's visits, which log Z is certain to reach."""
        if not len(self.paths):
            return -np.inf
        network, particles = self._network, self._network.particles(self.paths)
        log_legs = network.level(beta, np.inf)[0].legs[network.graph.arcs["leg"][particles]]
        return float((log_legs.sum(axis=(1, 2)) + beta * self._shared_rewards).max())
