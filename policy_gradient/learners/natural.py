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

from inference.support.arrays import Floats
from inference.support.logspace import log_softmax
from policy_gradient.features.sight import moves_from
from policy_gradient.learners.credit import hunter_rows, team_rows
from policy_gradient.learners.options import Options
from policy_gradient.learners.regression import Ridge, Rows, ridge, stacked
from policy_gradient.learners.rollouts import Detour, Rollouts
from policy_gradient.learners.thesis import Course, Learner

FIRST_PRIZE = 1.5  # what the richest prey is worth, in nats, before any cooling
COOLING_ENDS = 0.4  # as a share of the iterations, like the next two
SCOUTING_ENDS = 0.7
EXPLORING_ENDS = 0.8
SCOUTING_PERIOD = 4
SCOUTING_PULL = 1.5  # nats for each move of distance
EXPLORING_POWER = 0.3
TRUST_REGION = 0.1  # the most KL, in nats per choice, between a policy and the next


class NaturalLearner(Learner):
    """The loop that both controls share."""

    damping: float
    rounds: int  # of conjugate gradients

    @abstractmethod
    def rows(self, batch: Rollouts, iteration: int) -> list[Rows]:
        """Each time step's regression."""

    def detour(self, iteration: int) -> Detour | None:
        """How this iteration's rollouts stray from the policy, if they do."""
        return None

    def length(self, fit: Ridge, rows: Rows, iteration: int) -> float:
        """How much of the fit to add to θ."""
        return self.course.rate

    def progress(self, iteration: int) -> float:
        """The share of training that is done once this iteration is."""
        return (iteration + 1) / self.course.iterations

    def temperature(self, iteration: int) -> float:
        """The λ at which this iteration plays."""
        return self.course.lam

    def initial(self, rng: np.random.Generator) -> Floats:
        games = self.course.games
        return np.zeros((max(features.game.horizon for features in games), games[0].size))

    def step(
        self, rng: np.random.Generator, theta: Floats, iteration: int
    ) -> tuple[Floats, Floats]:
        course, lam, detour = self.course, self.temperature(iteration), self.detour(iteration)
        # Logits are mostly rewards over λ, also in states that this iteration will not visit.
        theta = theta * (self.temperature(iteration - 1) / lam)
        by_time: list[list[Rows]] = [[] for _ in theta]
        means = []
        for features in (course.games[k] for k in course.turn(iteration)):
            tables = features.tables(theta)
            batch = Rollouts(features, tables, lam, course.rollouts_each, rng, detour)
            for t, rows in enumerate(self.rows(batch, iteration), len(theta) - len(tables)):
                by_time[t].append(rows)
            means.append(batch.means)
        for weights, parts in zip(theta, by_time, strict=True):
            if parts:
                rows = stacked(parts)
                fit = ridge(rows, self.damping, self.rounds)
                weights[fit.columns] += self.length(fit, rows, iteration) * fit.x
        return theta, np.mean(means, axis=0)


class CentralizedNatural(NaturalLearner):
    """Its features can express p*, where every advantage is 0 whichever way the rollout was drawn.

    So it can explore without bias. It starts as the passive walk, and cools geometrically to λ.
    Until late it draws from a flattened policy, and now and then it sends all hunters toward one
    prey, which may be too far off for chance to find.
    """

    damping, rounds = 1.0, 8

    def __init__(self, course: Course) -> None:
        super().__init__(course)
        game = course.games[0].game
        arrivals = np.sum(
            [moves_from(game, [cell]) <= game.horizon for cell in game.starts], axis=0
        )
        stags = np.flatnonzero(game.has_stag.ravel() & (arrivals >= game.quorum))
        prize = max(game.hare_reward, game.stag_reward)
        prize *= 1 if game.cost == "end" else game.horizon / 2
        self._hottest = max(course.lam, prize / FIRST_PRIZE)
        self._prey = [*stags, *np.flatnonzero(game.has_hare.ravel() & (arrivals > 0))]

    def _scouts(self, iteration: int) -> bool:
        due = iteration % SCOUTING_PERIOD == SCOUTING_PERIOD - 1
        return due and bool(self._prey) and self.progress(iteration) < SCOUTING_ENDS

    def detour(self, iteration: int) -> Detour | None:
        if self._scouts(iteration):
            prey = self._prey[iteration // SCOUTING_PERIOD % len(self._prey)]
            pull = -SCOUTING_PULL * moves_from(self.course.games[0].game, [prey])

            def toward_prey(log_p: Floats, options: Options) -> Floats:
                pulls = np.einsum("sh->s", pull[options.cells]).reshape(options.log_q.shape)
                return log_softmax(options.log_q + pulls)

            return toward_prey
        if self.progress(iteration) < EXPLORING_ENDS:
            return lambda log_p, options: EXPLORING_POWER * log_p
        return None

    def temperature(self, iteration: int) -> float:
        left = max(0.0, 1 - self.progress(iteration) / COOLING_ENDS)
        return float(self.course.lam * (self._hottest / self.course.lam) ** left)

    def rows(self, batch: Rollouts, iteration: int) -> list[Rows]:
        return team_rows(batch, only_gains=self._scouts(iteration))


class DistributedNatural(NaturalLearner):
    """Its features cannot express p*, so noise remains: steps are bounded, and fade at the end.

    Hunters start out drawn to stags. One can give up a stag alone, but cannot take one up alone.
    """

    damping, rounds = 10.0, 5

    def initial(self, rng: np.random.Generator) -> Floats:
        theta, features = super().initial(rng), self.course.games[0]
        down, across = (abs(np.arange(-radius, radius + 1)) for radius in features.vision)
        features.split(theta)["stags"][:] = sum(features.vision) + 1 - np.add.outer(down, across)
        return theta

    def rows(self, batch: Rollouts, iteration: int) -> list[Rows]:
        return hunter_rows(batch)

    def length(self, fit: Ridge, rows: Rows, iteration: int) -> float:
        divergence = fit.explained / (2 * rows.counts.sum())
        fading = min(1.0, 0.1 + 2.25 * (1 - self.progress(iteration - 1)))
        trusted = math.sqrt(TRUST_REGION / max(divergence, TRUST_REGION))
        return self.course.rate * fading * trusted
