"""What independent runs say together at one λ, with errors from their spread.

Each run's Z is unbiased, so the runs are averaged as Z, and each counts toward any other mean by
its share of that. Errors are the jackknife's, which leaves out one run at a time, widened so that
±1.96 of them is Student's 95% interval. The log of the mean is low by about half its variance,
which is added back.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, softmax, stdtrit

from inference.support.arrays import Floats, Ints
from klcontrol.solvers.monte_carlo.annealing import RUNS, Populations, resampled

_WIDENING = float(stdtrit(RUNS - 1, 0.975) / ndtri(0.975))
_OTHERS = ~np.eye(RUNS, dtype=np.bool_)
_KEPT_NUMBERS, _KEPT_PARTICLES = 2**15, (16, 512)  # of each run


def jackknife(left_out: Floats) -> float:
    """The standard error of an estimate, from its values with each run left out."""
    return _WIDENING * math.sqrt((RUNS - 1) * float(left_out.var()))


class Estimate(NamedTuple):
    """Each run's log Z, mean reward and some of its particles, out of ``size`` in each."""

    log_zs: Floats
    rewards: Floats
    particles: Ints  # (run, particle, agent, stage)
    size: int

    @classmethod
    def of(cls, runs: Populations) -> "Estimate":
        size = runs.particles.shape[1]
        kept = min(size, int(np.clip(_KEPT_NUMBERS // runs.particles[0, 0].size, *_KEPT_PARTICLES)))
        particles = runs.particles[:, np.arange(kept) * size // kept]
        return cls(runs.log_z.copy(), runs.reward.mean(axis=1), particles, size)

    def joined(self, other: "Estimate", rng: np.random.Generator) -> "Estimate":
        """Pool each run with its counterpart, in proportion to their sizes."""
        both, size = (self, other), self.size + other.size
        parts = np.array([part.log_zs + math.log(part.size / size) for part in both])
        log_zs = np.logaddexp(*parts)
        shares = softmax(np.where(log_zs > -np.inf, parts, 0.0), axis=0)
        counts = np.array([part.particles.shape[1] for part in both])
        pool = np.concatenate([self.particles, other.particles], axis=1)
        chosen = [resampled((own / counts).repeat(counts), rng, counts.max()) for own in shares.T]
        rewards = (shares * [self.rewards, other.rewards]).sum(axis=0)
        return Estimate(log_zs, rewards, pool[np.arange(RUNS)[:, None], chosen], size)

    @property
    def shares(self) -> Floats:
        """Each run's share of Z."""
        return np.asarray(softmax(self.log_zs))

    @property
    def effective_runs(self) -> float:
        return float(1 / (self.shares**2).sum())

    @property
    def log_z(self) -> float:
        variance = (RUNS / self.effective_runs - 1) / (RUNS - 1)
        return float(logsumexp(self.log_zs)) - math.log(RUNS) + variance / 2

    @property
    def log_z_left_out(self) -> Floats:
        """How far log Z moves without each run, up to a constant."""
        return np.log(np.maximum(_OTHERS @ self.shares, 1e-300))

    def mean(self, of_runs: Floats, weights: Floats | None = None) -> tuple[float, Floats]:
        """The mean of the runs' own, by default by their shares; and the same without each run."""
        weights = self.shares if weights is None else weights
        mean, rest = float(weights @ of_runs / weights.sum()), _OTHERS @ weights
        shifts = _OTHERS @ (weights * (of_runs - mean))
        return mean, mean + np.divide(shifts, rest, out=np.zeros(RUNS), where=rest > 0)
