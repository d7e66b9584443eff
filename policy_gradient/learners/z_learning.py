"""Z-learning (Todorov 2009), the tabular baseline for one agent.

The desirability of arriving in x is z(x) = exp(r/λ) (Σ q(x′|x) z(x′))^γ, and the policy draws x′ in
proportion to q z. Todorov's greedy form samples x′ from the policy, and weighs z(x′) by q/p. That
product is the whole sum whichever x′ is drawn, so a visit to x and its reward give the right-hand
side without noise. Each visit moves log z toward it. In logs, no λ is too small.

z starts at 1. Half of the rollouts follow the policy, and half follow q, which keeps exploring.
With a horizon, the visits are taken in from the last step back. Without one, a rollout is ``STEPS``
steps of a walker, which starts again at an exit, and with chance ½ after each rollout. For the
average cost, each step also takes off a running estimate of the log of the leading eigenvalue.
"""

import numpy as np
from numpy.random import Generator

from inference.support.arrays import Floats, Ints
from inference.support.logspace import log_softmax, log_sum
from klcontrol.model.horizons import AVERAGE, EVERY_STEP
from klcontrol.policies.protocol import draw, of_moves
from policy_gradient.features.actions import actions_in, distinct_rows
from policy_gradient.features.tabular import DesirabilityFeatures
from policy_gradient.learners.base import Learner
from policy_gradient.rollouts.batch import BatchMeans, count_on_hares

STEPS = 100
AVERAGE_RATE = 0.5  # at full rate, values on a cycle would chase each other round it
GAIN_RATE = 0.1


class ZLearning(Learner[DesirabilityFeatures]):
    """θ holds log z, with a row for each time step if there is a horizon."""

    max_rate = 1.0

    def bytes_needed(self) -> float:
        game = self.settings.games[0].game
        steps = 1 if game.endless else game.horizon
        return 64.0 * self.settings.rollouts * (steps + 4 * game.n_moves)

    def initial(self, rng: Generator) -> Floats:
        features = self.settings.games[0]
        self._walkers, self._gain = np.tile(features.game.starts, (self.settings.rollouts, 1)), 0.0
        return np.zeros((features.game.horizon, features.size) if features.timed else features.size)

    def step(self, rng: Generator, theta: Floats, iteration: int) -> tuple[Floats, BatchMeans]:
        game, n, theta = self.settings.games[0].game, self.settings.rollouts, theta.copy()
        again = rng.random((n, 1)) < (0.5 if game.endless else 1.0)
        states, visits, totals = np.where(again, game.starts, self._walkers), [], np.zeros(4)
        steps = STEPS if game.endless else game.horizon
        for t in range(steps):
            moves, log_ratios = self._moves(rng, theta, t, states)
            before, states = states, game.passive.step(states, moves)
            paid = game.payoffs.total(EVERY_STEP if game.endless else t + 1, states, before)
            totals[:3] += log_ratios.sum(), paid.sum(), count_on_hares(game, states) / steps
            visits.append((t, before, moves, states, paid / self.settings.lam))
            if game.endless:
                self._learn(theta, *visits.pop())
                states = np.where(np.isin(states, game.exits), game.starts, states)
        for visit in reversed(visits):
            self._learn(theta, *visit)
        self._walkers = states
        return theta, BatchMeans(*totals / n)

    def _logits(self, theta: Floats, t: int, states: Ints) -> tuple[Floats, Floats, Ints]:
        """Log q and log q z (state, move) in the distinct ``states``, and each one's row there."""
        features = self.settings.games[0]
        first, which = distinct_rows(states)
        actions = actions_in(features, t, states[first])
        logits = actions.logits(theta[t] if features.timed else theta)
        return actions.log_q[:, 0], logits[:, 0], which

    def _moves(self, rng: Generator, theta: Floats, t: int, states: Ints) -> tuple[Ints, Floats]:
        """Draw moves, by the policy in even rollouts and by q in odd ones. Also returns log p/q."""
        log_q, logits, which = self._logits(theta, t, states)
        log_p = log_softmax(np.stack([logits, log_q]))[np.arange(len(states)) % 2, which]
        moves = draw(log_p, rng.random(len(states)))
        return moves[:, None], of_moves(log_p, moves) - log_q[which, moves]

    def _learn(
        self, theta: Floats, t: int, before: Ints, moves: Ints, states: Ints, paid: Floats
    ) -> None:
        features, rate = self.settings.games[0], self.settings.rate
        game, weights = features.game, features.split(theta[t] if features.timed else theta)
        target, arrived = np.zeros(len(states)), states[:, 0]
        if t + 1 < game.horizon:
            _, logits, which = self._logits(theta, t + 1, states)
            ahead = (game.discount or 1.0) * log_sum(logits)[which]
            target = np.where(np.isin(arrived, game.exits), 0.0, ahead)
        if "moves" in weights:
            weights["moves"][before, moves] = paid[:, None]
        else:
            target += paid
        error = target - self._gain - weights["log_z"][arrived]
        if game.criterion == AVERAGE:
            rate *= AVERAGE_RATE
            self._gain += GAIN_RATE * rate * error[::2].mean()
        weights["log_z"][arrived] += rate * error
