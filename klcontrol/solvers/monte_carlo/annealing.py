"""Population annealing: independent runs, which cool side by side along one ladder of levels.

From one level to the next, each particle is weighted by the ratio of the two targets. A run's mean
weight multiplies its estimate of Z, which is unbiased for a given ladder. Its particles are then
resampled, and swept. Hard constraints come first: their penalty rises from 0 to ∞ at β = 0.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import share_jobs
from inference.support.logspace import log_sum
from klcontrol.solvers.monte_carlo.moves import sweep
from klcontrol.solvers.monte_carlo.network import Network
from klcontrol.solvers.monte_carlo.records import NO_VISIT

RUNS = 16
REGROWTHS = 1.0  # for each agent in a sweep
_STEP = 0.4  # the standard deviation of the log weights from one level to the next
_RATIO, _FROZEN_RATIO = 1.1, 1.6  # the most that β grows by; the latter once nothing varies
_FROZEN = 0.05  # β × the standard deviation of the reward
_MOST_PENALTY = 1e3


class Rung(NamedTuple):
    """β = 1/λ, and the penalty for each broken constraint."""

    beta: float
    penalty: float


class Populations:
    """``RUNS`` populations of ``size`` particles, at first from q.

    Attributes
    ----------
    particles, reward, broken
        By run and particle. The reward is its mean given the particle's visits.
    log_z
        Each run's estimate. It is -inf once all of its particles have broken a constraint.
    """

    def __init__(self, network: Network, size: int, rng: np.random.Generator) -> None:
        self.network, self._rngs, self.work = network, streams(rng, RUNS), 0.0
        self.particles = np.full((RUNS, size, *network.shape), NO_VISIT, np.int32)
        self._tallies, self._own = np.zeros((RUNS, size, 2)), np.zeros((RUNS, size))
        self.reward, self.broken = np.zeros((RUNS, size)), self._tallies[:, :, 1]
        self.rung = Rung(0.0, 0.0)
        self.level, means, self.ladder_work = network.level(*self.rung)
        self.log_z = np.full(RUNS, network.alone_log_z(self.level))
        share_jobs(lambda run: self._sweep(run, 0.0, means), range(RUNS))

    def _sweep(self, run: int, regrowths: float, means: Floats) -> float:
        network, particles, desk = self.network, self.particles[run], self.network.desk()
        tallies = sweep(network.graph, self.level, desk, particles, regrowths, self._rngs[run])
        self._tallies[run], self._own[run] = tallies, network.over_legs(self.level.legs, particles)
        self.reward[run] = tallies[:, 0] + network.over_legs(means, particles)
        return float(desk.work[0])

    def move_to(self, rung: Rung) -> Self:
        """Take every run to the next level."""
        (beta, penalty), self.rung, works = self.rung, rung, np.zeros(RUNS)
        self.level, means, work = self.network.level(*rung)

        def step(run: int) -> None:
            particles, (shared, broken) = self.particles[run], self._tallies[run].T
            log_weights = self.network.over_legs(self.level.legs, particles) - self._own[run]
            log_weights += (rung.beta - beta) * shared
            if rung.penalty > penalty:
                log_weights[broken > 0] -= (rung.penalty - penalty) * broken[broken > 0]
            total = float(log_sum(log_weights[None])[0])
            self.log_z[run] += total - math.log(len(particles))
            if self.log_z[run] > -math.inf:
                particles[:] = particles[resampled(np.exp(log_weights - total), self._rngs[run])]
                works[run] = self._sweep(run, REGROWTHS, means)

        share_jobs(step, range(RUNS))
        self.work, self.ladder_work = self.work + works.sum(), self.ladder_work + work
        return self


def streams(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """Independent generators. Spawning from ``rng`` itself would change a user's SeedSequence."""
    return np.random.default_rng(rng.integers(2**63, size=2)).spawn(count)


def resampled(shares: Floats, rng: np.random.Generator, n: int | None = None) -> Ints:
    """Draw ``n`` indices, by default as many as there are shares, by systematic resampling."""
    n, cumulative = len(shares) if n is None else n, shares.cumsum()
    return np.searchsorted(cumulative, (np.arange(n) + 1 - rng.random()) / n * cumulative[-1])


def climb(runs: Populations, betas: Sequence[float]) -> Iterator[Rung]:
    """Yield a ladder through ``betas``, which rise, with steps that suit the runs as they follow.

    It ends early if no particle keeps the constraints.
    """
    network = runs.network
    while network.has_constraints and runs.rung.penalty < math.inf:
        if (runs.broken == 0).mean() > 0.7:
            break
        if runs.rung.penalty > _MOST_PENALTY:
            return
        spread = max(float(runs.broken.std()), _STEP / max(1.0, runs.rung.penalty / 4))
        yield Rung(0.0, runs.rung.penalty + _STEP / spread)
    if network.has_constraints:
        yield Rung(0.0, math.inf)
    for target in betas:
        while (beta := runs.rung.beta) < target:
            spread = math.sqrt(runs.reward[runs.log_z > -math.inf].var(axis=1, ddof=1).mean())
            ratio = (
                _FROZEN_RATIO
                if beta * network.span > 0
                and beta * spread < _FROZEN
                and beta * network.largest > 20
                else _RATIO
            )
            # What no particle has found yet must not gain much weight in one step either.
            step = max((ratio - 1) * beta, 2 / network.span)
            step = min(step, _STEP / spread) if spread else step
            steps = math.ceil((target - beta) / step)
            yield Rung(target if steps == 1 else beta + (target - beta) / steps, math.inf)
