"""The natural-gradient learner for agents that draw their itineraries in turn.

In the family q × exp(prices), the natural-gradient step of length 1 is the least-squares fit of the
rewards. That is how the prices are learned: from a survey, and then from any step that they
mispredict.

The outlook descends KL(p‖p*) by the same rule. An episode's return, its worth less its log p, is
the same for all episodes at p*. What varies of it is fitted by the episode's features less their
expectation, and the fit is added to the outlook.

Teams that have formed do not form anew by small steps. So the target is at first p*'s odds of
itineraries to a small power, the *sharpness*, which makes all pairings likely, far ones too. It
rises geometrically to 1, and the policy follows it. Walks are never tempered.
"""

import numpy as np
from numpy.random import Generator

from inference.support.arrays import Floats, Ints
from policy_gradient.itineraries.features import ItineraryFeatures
from policy_gradient.itineraries.prices import PriceFit
from policy_gradient.itineraries.survey import Survey
from policy_gradient.itineraries.turns import Turns
from policy_gradient.learners.base import Learner
from policy_gradient.learners.regression import Rows, ridge
from policy_gradient.rollouts.batch import BatchMeans, count_on_hares, step_earnings

SHARPENING_ENDS = 0.7  # as a share of the iterations; from there on, steps fade
FIRST_PRIZE = 1.0  # the richest shared reward at the first sharpness, in nats
LAST_STEP = 0.2
DAMPING, ROUNDS = 10.0, 10
_TOLERANCE = 1e-7  # relative; a smaller error in a predicted reward is rounding


class ItineraryNatural(Learner[ItineraryFeatures]):
    """While the survey lasts, it takes up to half of an iteration's rollouts."""

    max_rate = 1.0

    def bytes_needed(self) -> float:
        features, n = self.settings.games[0], self.settings.rollouts
        per_episode = features.game.n_agents * (features.game.horizon + 1)
        # Each row of the regression has only the stops that an episode had a fair chance to make.
        return (
            64.0 * n * (2 * per_episode + min(len(features.layout.terms.items), 10 * per_episode))
        )

    def initial(self, rng: Generator) -> Floats:
        settings, features = self.settings, self.settings.games[0]
        budget = settings.iterations * (settings.rollouts // 2)
        self._survey = Survey(features.routes, features.price_list, budget, rng)
        self._fit = PriceFit(features.price_list)
        self._turns = Turns(features, np.zeros(features.price_list.size))
        return np.zeros(features.size)

    def step(self, rng: Generator, theta: Floats, iteration: int) -> tuple[Floats, BatchMeans]:
        settings, features, theta = self.settings, self.settings.games[0], theta.copy()
        prices, outlook = features.split(theta).values()
        half, progress = settings.rollouts // 2, (iteration + 1) / settings.iterations
        goals = np.arange(iteration * half, min((iteration + 1) * half, len(self._survey)))
        if len(goals):
            self._observe(self._survey.play(goals), prices, surveyed=True)

        prize = max(abs(self._turns.shared_gains).max(initial=0.0), FIRST_PRIZE)
        sharpness = float((FIRST_PRIZE / prize) ** max(0.0, 1 - progress / SHARPENING_ENDS))
        played = self._turns.draw(settings.rollouts - len(goals), outlook, rng, sharpness, True)
        log_ratio = self._turns.log_ratios(played.paths, played).mean()
        means = BatchMeans(log_ratio, *self._observe(played.paths, prices, surveyed=False))

        returns = sharpness * played.worth - played.log_p
        rows = Rows(played.terms, played.amounts, np.ones(len(returns)), returns - returns.mean())
        fit, left = ridge(rows, DAMPING, ROUNDS), (1 - progress) / (1 - SHARPENING_ENDS)
        fading = min(1.0, LAST_STEP + (1 - LAST_STEP) * left)
        outlook[fit.columns] += settings.rate * fading * fit.x / sharpness
        return theta, means

    def _observe(
        self, paths: Ints, prices: Floats, *, surveyed: bool
    ) -> tuple[float, float, float]:
        """See what ``paths`` earn, and correct the prices in place. Returns their means."""
        features, believed = self.settings.games[0], self._turns.believed.payoffs
        game, on_stags = features.game, 0
        paid, predicted = np.zeros((2, len(paths), game.horizon))
        for t in range(1, game.horizon + 1):
            earnings = step_earnings(game, t, paths[:, t - 1], paths[:, t])
            on_stags += int(np.count_nonzero(earnings.in_quorum))
            if game.payoffs.scores(t):
                paid[:, t - 1] = earnings.team / self.settings.lam
                predicted[:, t - 1] = believed.total(t, paths[:, t], paths[:, t - 1])
        wrong = abs(paid - predicted) > _TOLERANCE * max(abs(paid).max(), 1.0)
        if surveyed or wrong.any():
            prices[:] = self._fit.improved(prices, paths, paid, wrong | surveyed)
            self._turns = Turns(features, prices)
        reward, moves = self.settings.lam * paid.sum(axis=1).mean(), paths[:, 1:].size
        return reward, count_on_hares(game, paths[:, 1:]) / moves, on_stags / moves
