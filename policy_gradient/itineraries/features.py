"""The weights of a policy of itineraries: the ``prices`` of the rewards, and the ``outlook``."""

import numpy as np

from inference.support.arrays import Ints
from inference.support.errors import check_limit
from inference.support.limits import Limits
from klcontrol.model.problem import Problem
from policy_gradient.features.base import MAX_AGENTS, Parametrisation
from policy_gradient.itineraries.layout import Layout
from policy_gradient.itineraries.prices import PriceList
from policy_gradient.itineraries.routes import Legs, Routes


class ItineraryFeatures(Parametrisation):
    """All that follows from a problem's dynamics, and from where its rewards are."""

    name = "itineraries"

    def __init__(
        self, game: Problem, vision: tuple[int, int], limits: Limits | None = None
    ) -> None:
        super().__init__(game, vision, limits)
        check_limit(f"{game.agent_noun}s of a learned policy", game.n_agents, MAX_AGENTS)
        self.routes = Routes(game, self.limits)
        self.legs = Legs(self.routes)
        self.layout, self.price_list = Layout(self.routes, self.legs), PriceList(game)

    @property
    def blocks(self) -> dict[str, tuple[int, ...]]:
        return {"prices": (self.price_list.size,), "outlook": (self.layout.size,)}

    def stops_on(self, paths: Ints) -> Ints:
        """The stop at each place of ``paths`` (path, T+1, agent), or -1."""
        nodes = [self.routes.reach.find(t, paths[:, t]) for t in range(paths.shape[1])]
        return self.layout.stop_at[np.stack(nodes, axis=1)]
