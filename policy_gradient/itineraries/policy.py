"""The learned policy of agents that draw their itineraries in turn."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, ranges
from klcontrol.policies.chains import ChainPolicy
from klcontrol.policies.greedy import GreedyPaths
from klcontrol.policies.move_search import tied
from policy_gradient.itineraries.features import ItineraryFeatures
from policy_gradient.itineraries.turns import Turns
from policy_gradient.policy import Learned


class ItineraryPolicy(Learned):
    """A distribution over whole trajectories, with exact log-probabilities. It is not Markov."""

    features: ItineraryFeatures

    @cached_property
    def _turns(self) -> Turns:
        return Turns(self.features, self.weights["prices"])

    def sample_states(self, n: int, rng: np.random.Generator) -> Ints:
        return self._turns.draw(n, self.weights["outlook"], rng).paths

    def log_prob_states(self, paths: Ints) -> Floats:
        played = self._turns.follow(self.features.stops_on(paths), self.weights["outlook"])
        return self._turns.log_ratios(paths, played) + self.problem.passive.log_prob(paths)

    def greedy_paths(self, ranks: Ints) -> GreedyPaths:
        """In turn, each agent makes its likeliest moves given the paths of those before it."""
        paths = self.sample_states(len(ranks), np.random.default_rng(0))
        stops, outlook = self.features.stops_on(paths), self.weights["outlook"]
        routes, stop_at = self.features.routes, self.features.layout.stop_at
        for probe, path in enumerate(paths):
            for agent in self.features.layout.order:
                log_legs = self._turns.follow(stops[probe : probe + 1], outlook).log_legs
                nodes = self._likeliest(routes.starts[agent], log_legs, ranks[probe, agent])
                path[:, agent], stops[probe, :, agent] = routes.state[nodes], stop_at[nodes]
        return GreedyPaths(paths, certified=False)

    def _likeliest(self, start: int, log_legs: Floats, ranks: Ints) -> list[int]:
        """The nodes of one agent's likeliest moves, summed over the legs that it may be on."""
        layout, legs, reach = self.features.layout, self.features.legs, self.features.routes.reach
        nodes = [start]
        for _ in range(self.problem.horizon):
            if (stop := layout.stop_at[nodes[-1]]) >= 0:
                own = slice(*layout.leg_start[stop : stop + 2])
                on, log_chances = layout.leg[own], log_legs[own]
            sizes = legs.hop_start[on + 1] - legs.hop_start[on]
            hops = ranges(legs.hop_start[on], sizes)
            log_chances = log_chances.repeat(sizes) + self._turns.log_hops[hops]
            moves, by_move = reach.move[legs.edge[hops]], np.full(len(ranks), -np.inf)
            np.logaddexp.at(by_move, moves, log_chances)
            taken = moves == np.where(tied(by_move), ranks, np.inf).argmin()
            on, log_chances = legs.onward[hops[taken]], log_chances[taken]
            nodes.append(reach.target[legs.edge[hops[taken][0]]])
        return nodes


class LearnedChains(Learned, ChainPolicy):
    """Where no reward is shared, each agent has one leg, and follows a Markov chain of its own."""

    def __init__(
        self, features: ItineraryFeatures, theta: ArrayLike, trained_with: Mapping[str, Any]
    ) -> None:
        Learned.__init__(self, features, theta, trained_with)
        log_weights = np.full(len(features.routes.reach.move), -np.inf)
        log_weights[features.legs.edge] = Turns(features, self.weights["prices"]).log_hops
        ChainPolicy.__init__(self, features.routes.reach, log_weights)
