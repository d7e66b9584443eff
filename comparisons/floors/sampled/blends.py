"""Independent agents with a low reverse KL, where the joint states are too many to search.

Each optimum of the own-state class is a plan of who goes where. Agents that see each other can tell
from the joint state which plan is under way, so they need not fix one beforehand. A *blend* weighs
the plans by their posterior, raised to a power so that the team soon agrees, and then takes a
geometric mean with p*'s marginals. A few blends are tried. That is no search of the whole class.
"""

import numpy as np

from comparisons.floors.reverse.own_state import Basin
from comparisons.floors.sampled.estimates import FEWEST_SAMPLES, sampled_kl
from inference.support.arrays import Floats, Ints, log_of
from inference.support.logspace import log_softmax, log_sum
from klcontrol.policies.protocol import Policy
from klcontrol.solvers.exact.policy import OptimalPolicy

_BLENDS = (2.0, 0.0), (5.0, 0.0), (4.0, 0.5), (4.0, 0.8), (1.0, 1.0)  # power, p*'s share
_PILOT = 2000
_LEAST_CHANCE = 1e-300


class Blend(Policy):
    """The plans' moves by the ``power`` of their posterior; p*'s marginals have a ``share``."""

    independent = True

    def __init__(
        self, optimum: OptimalPolicy, plans: list[Basin], power: float, share: float
    ) -> None:
        self.problem, self._optimum, self.power, self.share = optimum.problem, optimum, power, share
        self._reach, starts = plans[0].policy.reach, np.ones(self.problem.n_agents)
        self._priors = np.array([own.value for own in plans])
        self._log_steps = np.stack([own.policy.log_steps for own in plans], axis=1)
        chances = np.stack([np.append(own.policy.node_probabilities, starts) for own in plans], 1)
        self._log_chances = log_of(np.maximum(chances, _LEAST_CHANCE))

    def log_moves(self, t: int, states: Ints) -> Floats:
        logits, nodes = self.problem.passive.log_moves(states), self._reach.find(t, states)
        known = (nodes.min(axis=1)[:, None, None] >= 0) & (logits > -np.inf)
        edges = (self._reach.first_edge[nodes] - 1)[..., None] + known.cumsum(axis=-1)
        fits = self.power * (self._log_chances[nodes].sum(axis=1) + self._priors)
        planned = log_sum(self._log_steps[edges] + fits[:, None, None])
        logits = np.where(known, (1 - self.share) * planned, logits)
        if self.share > 0:
            logits += self.share * self._optimum.move_marginals(t, states)
        return log_softmax(logits)


def best_blend(
    optimum: OptimalPolicy, plans: list[Basin], affordable: int, rng: np.random.Generator
) -> tuple[Blend, float]:
    """Pick by a pilot sample, and give its reverse KL there, which is biased low.

    p*'s moves are ``affordable`` along so many trajectories.
    """
    pilots = []
    for power, share in _BLENDS:
        count = int(np.clip(affordable // 5, FEWEST_SAMPLES, _PILOT)) if share else _PILOT
        if not share or affordable >= FEWEST_SAMPLES:
            blend = Blend(optimum, plans, power, share)
            pilots.append((blend, sampled_kl(blend, optimum, "reverse", count, rng).value))
    return min(pilots, key=lambda pilot: pilot[1])
