"""The natural-gradient learner, which descends the team's cost, and so KL(p‖p*).

The natural gradient is the least-squares fit of the advantages of sampled moves by their features
(Kakade's compatible approximation). With advantages in nats, a step of length 1 is a Newton step.
Each time step has a θ of its own. An iteration draws rollouts, fits each time step's advantages by
ridge regression, and adds the fit to θ, shortened if need be. It sees rewards only along its own
rollouts. The two controls differ in how they credit a move, and in how they come across stags.
"""

import math
from abc import abstractmethod

import numpy as np
from numpy.random import Generator

from inference.support.arrays import Floats
from inference.support.logspace import log_softmax
from policy_gradient.features.actions import Actions
from policy_gradient.features.sight import moves_from
from policy_gradient.learners.advantages import hunter_rows, team_rows
from policy_gradient.learners.base import Learner, Settings
from policy_gradient.learners.regression import Ridge, Rows, ridge, stacked
from policy_gradient.rollouts.batch import BatchMeans, BehaviourPolicy, Rollouts, rollout_bytes

# The schedule is in shares of the iterations. Its last part is on-policy, so that θ settles.
COOLING_ENDS, GUIDING_ENDS, EXPLORING_ENDS, FADING_STARTS = 0.4, 0.7, 0.8, 0.6
FIRST_PRIZE = 1.5  # the richest prey's worth before cooling, in nats: p* is then near the walk
GUIDING_PERIOD = 4  # one iteration in so many heads for a prey, and the others refine what it found
GUIDING_PULL = 1.5  # nats for each move of distance: most rollouts arrive, by varied routes
EXPLORING_POWER = 0.3  # drawing from p to this power keeps trying moves that p has given up
TRUST_REGION = 0.1  # the most KL, in nats per choice, between a policy and the next
LAST_STEP = 0.1  # the share of a step that fading leaves, which averages out the noise


class NaturalLearner(Learner):
    """The loop that both controls share."""

    max_rate = 1.0  # a Newton step
    damping: float  # in samples: a weight that fewer of them bear on moves little
    rounds: int  # of conjugate gradients; few suffice, as the next iteration fits what is left

    @abstractmethod
    def rows(self, batch: Rollouts, iteration: int) -> list[Rows]:
        """Each time step's regression."""

    def behaviour(self, iteration: int) -> BehaviourPolicy | None:
        """What this iteration's rollouts are drawn from, if not the policy."""
        return None

    def length(self, fit: Ridge, rows: Rows, iteration: int) -> float:
        """How much of the fit to add to θ."""
        return self.settings.rate

    def progress(self, iteration: int) -> float:
        """The share of training that is done once this iteration is."""
        return (iteration + 1) / self.settings.iterations

    def temperature(self, iteration: int) -> float:
        """The λ at which this iteration plays."""
        return self.settings.lam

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
        # Logits are mostly rewards over λ, also in states that this iteration will not visit.
        theta = theta * (self.temperature(iteration - 1) / lam)
        by_time: list[list[Rows]] = [[] for _ in theta]
        behaviour, means = self.behaviour(iteration), []
        for features in (settings.games[k] for k in settings.turn(iteration)):
            batch = Rollouts(features, theta, lam, n, rng, behaviour, split=True)
            for t, rows in enumerate(self.rows(batch, iteration), len(theta) - len(batch.steps)):
                by_time[t].append(rows)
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
    Until late it draws from a flattened policy, and now and then it sends all hunters toward one
    prey, which may be too far off for chance to find.
    """

    damping, rounds = 1.0, 8

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        game = settings.games[0].game
        arrivals = np.sum(
            [moves_from(game, [cell]) <= game.horizon for cell in game.starts], axis=0
        )
        stags = np.flatnonzero(game.has_stag.ravel() & (arrivals >= game.quorum))
        prize = max(game.hare_reward, game.stag_reward)
        prize *= 1 if game.cost == "end" else game.horizon / 2  # about half is spent on the way
        self._hottest = max(settings.lam, prize / FIRST_PRIZE)
        self._prey = [*stags, *np.flatnonzero(game.has_hare.ravel() & (arrivals > 0))]

    def _is_guided(self, iteration: int) -> bool:
        due = iteration % GUIDING_PERIOD == GUIDING_PERIOD - 1
        return due and bool(self._prey) and self.progress(iteration) < GUIDING_ENDS

    def behaviour(self, iteration: int) -> BehaviourPolicy | None:
        if self._is_guided(iteration):
            prey = self._prey[iteration // GUIDING_PERIOD % len(self._prey)]
            pull = -GUIDING_PULL * moves_from(self.settings.games[0].game, [prey])

            def toward_prey(log_p: Floats, actions: Actions) -> Floats:
                pulls = np.einsum("sh->s", pull[actions.cells]).reshape(actions.log_q.shape)
                return log_softmax(actions.log_q + pulls)

            return toward_prey
        if self.progress(iteration) < EXPLORING_ENDS:
            return lambda log_p, actions: EXPLORING_POWER * log_p
        return None

    def temperature(self, iteration: int) -> float:
        left = max(0.0, 1 - self.progress(iteration) / COOLING_ENDS)
        return float(self.settings.lam * (self._hottest / self.settings.lam) ** left)

    def rows(self, batch: Rollouts, iteration: int) -> list[Rows]:
        return team_rows(batch, only_gains=self._is_guided(iteration))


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

    def rows(self, batch: Rollouts, iteration: int) -> list[Rows]:
        return hunter_rows(batch)

    def length(self, fit: Ridge, rows: Rows, iteration: int) -> float:
        divergence = fit.explained / (2 * rows.counts.sum())
        left = (1 - self.progress(iteration - 1)) / (1 - FADING_STARTS)
        fading = min(1.0, LAST_STEP + (1 - LAST_STEP) * left)
        trusted = math.sqrt(TRUST_REGION / max(divergence, TRUST_REGION))
        return self.settings.rate * fading * trusted
