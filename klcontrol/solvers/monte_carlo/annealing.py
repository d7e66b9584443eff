"""Population annealing: independent runs, which go side by side along one ladder of levels.

From one level to the next, each particle is weighted by the ratio of the two targets. A run's mean
weight multiplies its estimate of Z, which is unbiased for a given ladder. Its particles are then
resampled, and swept. The first level has β = 0 and no penalty, so its agents are independent, and
are drawn exactly. Hard constraints come next: their penalty rises to ∞ while β is still 0.
"""

import math
from collections.abc import Callable
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import share_jobs
from inference.support.logspace import log_sum
from klcontrol.solvers.monte_carlo.kernels.records import NO_VISIT
from klcontrol.solvers.monte_carlo.kernels.sweeps import sweep
from klcontrol.solvers.monte_carlo.network import Network

RUNS = 16
_STEP = 0.4  # the standard deviation of the log weights from one level to the next
_RATIO, _FROZEN_RATIO = 1.1, 1.8  # the most that β changes by; the latter once nothing varies
_FROZEN, _COLD = 0.1, 20.0  # β × the reward's standard deviation, and × the largest reward
_SHORT_STEP, _DEEP = 0.6, 60.0  # in β × the largest reward: such a step, and where they end
# The most of its pull that a guide loses in a step. Once it is slack, the slow changes set in.
_LOOSENING, _SLACK, _LAST_LOOSENING = 0.2, 0.35, 0.05
_LOG_SCOUTS = math.log(0.5)  # for each number of posts, against 1 for all without scouting
_KEPT, _MOST_PENALTY = 0.7, 300.0  # the share that keeps the constraints before they turn hard


class Rung(NamedTuple):
    """β = 1/λ, the penalty for each broken constraint, and the factor on the guide."""

    beta: float
    penalty: float = math.inf
    pull: float = 0.0


class Populations:
    """``RUNS`` populations of ``size`` particles. They start under the full pull of ``guide``.

    ``spend`` is told of the work as it is done. If they are ``scouting``, resampling keeps a share
    of the particles for each number of posts held above the most probable one, with weights to
    match. Phases that are still rare are then there when their time comes.

    Attributes
    ----------
    particles, reward, log_shares
        By run and particle. The reward is its mean given the particle's visits.
    log_z
        Each run's estimate. It is -inf once all of its particles have broken a constraint.
    """

    def __init__(
        self,
        network: Network,
        size: int,
        rng: np.random.Generator,
        spend: Callable[[float, float], None],
        guide: Floats | None = None,
        scouting: bool = False,
    ) -> None:
        self.network, self._rngs, self._spend = network, streams(rng, RUNS), spend
        self._guide = np.zeros(len(network.node)) if guide is None else guide
        self.particles = np.full((RUNS, size, *network.shape), NO_VISIT, np.int32)
        self.log_shares, self._scouting = np.full((RUNS, size), -math.log(size)), scouting
        self._tallies = np.zeros((5, RUNS, size))  # as ``_sweep`` lists them
        self._enter(Rung(0.0, 0.0, float(guide is not None)))
        self.log_z = np.full(RUNS, network.alone_log_z(self._level))
        self._for_all(lambda run: self._sweep(run, singly=True))

    @property
    def reward(self) -> Floats:
        return np.asarray(self._tallies[3])

    def branch(self) -> Self:
        """A copy that goes on by itself."""
        other = copy(self)
        other.particles, other.log_z = self.particles.copy(), self.log_z.copy()
        other._tallies, other.log_shares = self._tallies.copy(), self.log_shares.copy()
        return other

    def _enter(self, rung: Rung) -> None:
        level, means, work = self.network.level(rung.beta, rung.penalty, rung.pull * self._guide)
        arcs, self.rung, self._level = self.network.graph.arcs, rung, level
        self._of_arcs = level.legs[arcs["leg"]], means[arcs["leg"]], self._guide[arcs["target"]]
        self._spend(0.0, work + len(arcs))

    def _for_all(self, job: Callable[[int], float]) -> None:
        works = np.zeros(RUNS)
        share_jobs(lambda run: works.put(run, job(run)), range(RUNS))
        self._spend(float(works.sum()), 0.0)

    def _sweep(self, run: int, singly: bool = False) -> float:
        particles, desk, rng = self.particles[run], self.network.desk(), self._rngs[run]
        shared, broken = sweep(
            self.network.graph, self._level, desk, particles, rng, singly=singly
        ).T
        log_legs, own, guided = (part[particles].sum(axis=(1, 2)) for part in self._of_arcs)
        self._tallies[:, run] = shared, broken, log_legs, shared + own, guided
        return float(desk.work[0] + particles.size)

    def move_to(self, rung: Rung) -> Self:
        """Take every run to the next level."""
        before = self.rung
        self._enter(rung)

        def step(run: int) -> float:
            particles, (shared, broken, log_legs, _, guided) = (
                self.particles[run],
                self._tallies[:, run],
            )
            log_weights = (
                self._of_arcs[0][particles].sum(axis=(1, 2)) - log_legs + self.log_shares[run]
            )
            log_weights += (rung.beta - before.beta) * shared + (rung.pull - before.pull) * guided
            if rung.penalty > before.penalty:
                log_weights[broken > 0] -= (rung.penalty - before.penalty) * broken[broken > 0]
            total = float(log_sum(log_weights[None])[0])
            self.log_z[run] += total
            if self.log_z[run] == -math.inf:
                return 0.0
            self._resample(run, log_weights - total)
            return self._sweep(run)

        self._for_all(step)
        return self

    def _resample(self, run: int, log_shares: Floats) -> None:
        particles, log_chances = self.particles[run], log_shares
        if self._scouting:
            held = self.network.posts_held(particles).sum(axis=1)
            log_masses = np.full(held.max() + 1, -np.inf)
            np.logaddexp.at(log_masses, held, log_shares)
            is_scouted = (held > log_masses.argmax()) & (log_shares > -np.inf)
            log_chances = log_shares.copy()
            log_chances[is_scouted] += np.logaddexp(0, _LOG_SCOUTS - log_masses[held[is_scouted]])
            log_chances -= np.logaddexp.reduce(log_chances)
        chosen = resampled(np.exp(log_chances), self._rngs[run])
        particles[:] = particles[chosen]
        self.log_shares[run] = log_shares[chosen] - log_chances[chosen] - math.log(len(chosen))

    def constrain(self) -> bool:
        """Raise the penalty to ∞, and say whether any particle is left."""
        broken = self._tallies[1]
        while (broken == 0).mean() < _KEPT and self.rung.penalty < _MOST_PENALTY:
            spread = max(float(broken.std()), _STEP / max(1.0, self.rung.penalty / 4))
            self.move_to(self.rung._replace(penalty=self.rung.penalty + _STEP / spread))
        if self.network.has_constraints:
            self.move_to(self.rung._replace(penalty=math.inf))
        return bool(self.log_z.max() > -math.inf)

    def anneal(self, target: float, best: float = -math.inf) -> Self:
        """Go in a straight line to β = ``target`` and no pull, in steps that suit the particles.

        The steps stay short while the particles lack a large reward of the ``best`` that is known.
        """
        network = self.network
        while self.rung.beta != target or self.rung.pull:
            (beta, _, pull), (reward, guided) = self.rung, self._tallies[3:, self.log_z > -math.inf]
            rises = (target - beta) * reward - pull * guided
            steps = math.sqrt(rises.var(axis=1, ddof=1).mean()) / _STEP
            # What no particle has found yet must not gain much weight in one step either.
            if pull:
                loosening = _LOOSENING if pull > _SLACK else _LAST_LOOSENING
                steps = max(steps, min(1, pull * network.shape[1] / 2) / loosening)
            else:
                is_still = beta * steps * _STEP < _FROZEN * abs(target - beta)
                ratio = _FROZEN_RATIO if is_still and beta * network.largest > _COLD else _RATIO
                steps = max(steps, abs(target - beta) / max((ratio - 1) * beta, 2 / network.span))
                if reward.mean() < best - network.largest / 2 and beta * network.largest < _DEEP:
                    steps = max(steps, abs(target - beta) * network.largest / _SHORT_STEP)
            left = 1 - 1 / max(1, math.ceil(steps))
            self.move_to(Rung(target - left * (target - beta), math.inf, left * pull))
        return self


def streams(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """Independent generators. Spawning from ``rng`` itself would change a user's SeedSequence."""
    return np.random.default_rng(rng.integers(2**63, size=2)).spawn(count)


def resampled(shares: Floats, rng: np.random.Generator, n: int | None = None) -> Ints:
    """Draw ``n`` indices, by default as many as there are shares, by systematic resampling."""
    n, cumulative = len(shares) if n is None else n, shares.cumsum()
    points = (np.arange(n) + 1 - rng.random()) / n * cumulative[-1]
    return np.asarray(np.searchsorted(cumulative, points))
