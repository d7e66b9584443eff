"""The centralized natural-gradient learner for a few agents on any problem.

Temporal differences would take long to carry a far goal back to the start. So the first survey also
gives least-squares prices, and θ starts as what each agent would do alone at those prices. What is
left to learn, and to cool for, is the agents' effect on each other.
"""

from typing import cast

import numpy as np

from inference.support.arrays import Floats, Ints
from policy_gradient.features.tabular import JointFeatures
from policy_gradient.itineraries.prices import PriceFit, PriceList
from policy_gradient.itineraries.routes import Routes
from policy_gradient.learners.natural import CentralizedNatural
from policy_gradient.terms import with_terms


class JointNatural(CentralizedNatural):
    """It learns weights for ``JointFeatures``."""

    def _start(self, theta: Floats, routes: Routes, price_list: PriceList, paths: Ints) -> None:
        game, prices = routes.problem, np.zeros(price_list.size)
        steps = range(1, game.horizon + 1)
        paid = np.column_stack([game.payoffs.total(t, paths[:, t], paths[:, t - 1]) for t in steps])
        if (paid > -np.inf).any():
            prices = PriceFit(price_list).improved(prices, paths, paid, paid > -np.inf)
        terms, self._hottest = price_list.terms(prices), self.settings.lam
        shared = [terms.quorums.reward, *(table.values for table in terms.tables)]
        if any(values[values > -np.inf].any() for values in shared):
            super()._start(theta, routes, price_list, paths)
        believed, self._routes = with_terms(game, terms).payoffs, routes
        self._earned, self._by_move = routes.earned(believed), believed.move_rewards(*routes.steps)
        theta += self._alone(self.temperature(-1))

    def cooled(self, theta: Floats, before: float, lam: float) -> Floats:
        if before == lam:
            return theta.copy()
        return self._alone(lam) + super().cooled(theta - self._alone(before), before, lam)

    def _alone(self, lam: float) -> Floats:
        """The θ of agents that mind only their own rewards."""
        features, routes = cast(JointFeatures, self.settings.games[0]), self._routes
        theta, edges = np.zeros((features.game.horizon, features.size)), routes.edges
        times, agents, before, states = (part[edges] for part in routes.steps)
        weights, by_move = features.split(theta), self._by_move[edges] / lam
        ahead = routes.values(self._earned / lam)[routes.reach.target[edges]]
        by_state = self._earned[edges] / lam - by_move + ahead
        weights["states"][times - 1, features.own_rows(agents, states)] = by_state
        if "moves" in weights:
            rows = features.own_rows(agents, before)
            weights["moves"][times - 1, rows, routes.reach.move[edges]] = by_move
        return theta
