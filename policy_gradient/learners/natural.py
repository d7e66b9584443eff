"""The natural-gradient learner of Markov policies, which descends the team's cost, and so KL(p‖p*).

The natural gradient is the least-squares fit of the advantages of sampled moves by their features
(Kakade's compatible approximation). With advantages in nats, a step of length 1 is a Newton step.
Each time step has a θ of its own. An iteration draws rollouts, fits each time step's advantages by
ridge regression, and adds the fit to θ, shortened if need be. It sees rewards only along its own
rollouts. The two controls differ in how they credit a move, and in how they come across stags.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from inference.support.arrays import Floats, Ints
from policy_gradient.features.actions import move_strides
from policy_gradient.features.base import FeatureSet
from policy_gradient.itineraries.prices import PriceList
from policy_gradient.itineraries.routes import Routes
from policy_gradient.itineraries.survey import Survey
from policy_gradient.learners.advantages import hunter_rows, team_rows
from policy_gradient.learners.base import Learner
from policy_gradient.learners.regression import Ridge, Rows, ridge, stacked
from policy_gradient.rollouts.batch import BatchMeans, Rollouts, rollout_bytes

# The schedule is in shares of the iterations. Its last part is on-policy, so that θ settles.
COOLING_ENDS, GUIDING_ENDS, EXPLORING_ENDS, FADING_STARTS = 0.4, 0.7, 0.8, 0.6
FIRST_PRIZE = 1.5  # the span of the returns before cooling, in nats: p* is then near the walk
GUIDING_PERIOD = 4  # one iteration in so many is a survey, and the others refine what it found
GUIDED_SHARE = 0.9  # of such an iteration; the rest give its row of the history
ROUTES_EACH = 25  # a survey with fewer routes to each of its goals is drawn afresh every time
EXPLORING_POWER = 0.3  # drawing from p to this power keeps trying moves that p has given up
TRUST_REGION = 0.1  # the most KL, in nats per choice, between a policy and the next
LAST_STEP = 0.1  # the share of a step that fading leaves, which averages out the noise


class NaturalLearner(Learner[FeatureSet]):
    """The loop that both controls share."""

    max_rate = 1.0  # a Newton step
    damping: float  # in samples: a weight that fewer of them bear on moves little
    rounds: int  # of conjugate gradients; few suffice, as the next iteration fits what is left

    @abstractmethod
    def rows(self, batch: Rollouts, iteration: int) -> Sequence[Rows | None]:
        """Each time step's regression, if it has anything left to fit."""

    def behaviour(self, rng: Generator, iteration: int) -> tuple[float, Ints | None]:
        """The ``power`` and the ``guide`` of this iteration's rollouts."""
        return 1.0, None

    def length(self, fit: Ridge, rows: Rows, iteration: int) -> float:
        """How much of the fit to add to θ."""
        return self.settings.rate

    def progress(self, iteration: int) -> float:
        """The share of training that is done once this iteration is."""
        return (iteration + 1) / self.settings.iterations

    def temperature(self, iteration: int) -> float:
        """The λ at which this iteration plays."""
        return self.settings.lam

    def cooled(self, theta: Floats, before: float, lam: float) -> Floats:
        """A copy of θ, carried over from the temperature ``before`` to ``lam``."""
        # Logits are mostly rewards over λ, also in states that this iteration will not visit.
        return theta * (before / lam)

    def bytes_needed(self) -> float:
        games, n = self.settings.games, self.settings.rollouts_each
        # Hunters' regressions are as large as their rollouts, and those of all games are held.
        held = self.settings.games_at_once if games[0].independent else 0
        return (1 + held) * max(rollout_bytes(features, n) for features in games)

    def initial(self, rng: Generator) -> Floats:
        games = self.settings.games
        return np.zeros((max(features.game.horizon for features in games), games[0].size))

    def step(self, rng: Generator, theta: Floats, iteration: int) -> tuple[Floats, BatchMeans]:
        settings, n, lam = self.settings, self.settings.rollouts_each, self.temperature(iteration)
        theta = self.cooled(theta, self.temperature(iteration - 1), lam)
        by_time: list[list[Rows]] = [[] for _ in theta]
        behaviour, means = self.behaviour(rng, iteration), []
        for features in (settings.games[k] for k in settings.turn(iteration)):
            batch = Rollouts(features, theta, lam, n, rng, *behaviour, split=True)
            for t, rows in enumerate(self.rows(batch, iteration), len(theta) - len(batch.steps)):
                by_time[t] += [rows] if rows else []
            means.append(batch.means)
        for weights, parts in zip(theta, by_time, strict=True):
            if parts:
                rows = stacked(parts)
                fit = ridge(rows, self.damping, self.rounds)
                weights[fit.columns] += self.length(fit, rows, iteration) * fit.x
        return theta, BatchMeans(*np.mean(means, axis=0))


class CentralizedNatural(NaturalLearner):
    """Its features can express p*, where every advantage is 0 whichever way the rollout was drawn.

    So it can explore without bias. It starts as the passive walk, and cools geometrically to λ.
    Until late it draws from a flattened policy, and now and then it follows a ``Survey`` to the
    rewards, which may be too far off for chance to find.
    """

    damping, rounds = 1.0, 8

    def initial(self, rng: Generator) -> Floats:
        settings, features = self.settings, self.settings.games[0]
        routes, price_list = Routes(features.game, features.limits), PriceList(features.game)
        self._survey = Survey(routes, price_list, settings.rollouts_each, rng)
        theta = super().initial(rng)
        self._start(theta, routes, price_list, self._renew_guide(rng))
        return theta

    def _start(self, theta: Floats, routes: Routes, price_list: PriceList, paths: Ints) -> None:
        """Set the scale of the cooling by what ``paths``, the first iteration's rollouts, earn."""
        returns = np.append(routes.problem.payoffs.of_paths(paths), 0.0)
        self._hottest = max(self.settings.lam, np.ptp(returns[returns > -np.inf]) / FIRST_PRIZE)

    def _renew_guide(self, rng: Generator) -> Ints:
        game, goals = self.settings.games[0].game, len(self._survey)
        count = int(GUIDED_SHARE * self.settings.rollouts_each) if goals else 0
        paths = self._survey.play(np.resize(rng.permutation(goals), count))
        moves = game.passive.moves_between(paths[:, :-1], paths[:, 1:])[0]
        self._guide = (moves @ move_strides(game.n_agents, game.n_moves)).T
        return paths

    def _is_guided(self, iteration: int) -> bool:
        return not iteration % GUIDING_PERIOD and self.progress(iteration - 1) < GUIDING_ENDS

    def behaviour(self, rng: Generator, iteration: int) -> tuple[float, Ints | None]:
        if not self._is_guided(iteration):
            return EXPLORING_POWER if self.progress(iteration) < EXPLORING_ENDS else 1.0, None
        if iteration and len(self._survey) * ROUTES_EACH > self._guide.shape[1]:
            self._renew_guide(rng)
        return EXPLORING_POWER, self._guide

    def temperature(self, iteration: int) -> float:
        left = max(0.0, 1 - self.progress(iteration) / COOLING_ENDS)
        return float(self.settings.lam * (self._hottest / self.settings.lam) ** left)

    def rows(self, batch: Rollouts, iteration: int) -> Sequence[Rows | None]:
        return team_rows(batch, self._guide.shape[1] * self._is_guided(iteration))


class DistributedNatural(NaturalLearner):
    """Its features cannot express p*, so noise remains: steps are bounded, and fade at the end.

    Hunters start out drawn to stags. One can give up a stag alone, but cannot take one up alone.
    """

    damping, rounds = 10.0, 5

    def initial(self, rng: Generator) -> Floats:
        theta, features = super().initial(rng), self.settings.games[0]
        down, across = (abs(np.arange(-radius, radius + 1)) for radius in features.vision)
        features.split(theta)["stags"][:] = sum(features.vision) + 1 - np.add.outer(down, across)
        return theta

    def rows(self, batch: Rollouts, iteration: int) -> Sequence[Rows | None]:
        return hunter_rows(batch)

    def length(self, fit: Ridge, rows: Rows, iteration: int) -> float:
        divergence = fit.explained / (2 * rows.counts.sum())
        left = (1 - self.progress(iteration - 1)) / (1 - FADING_STARTS)
        fading = min(1.0, LAST_STEP + (1 - LAST_STEP) * left)
        trusted = math.sqrt(TRUST_REGION / max(divergence, TRUST_REGION))
        return self.settings.rate * fading * trusted
