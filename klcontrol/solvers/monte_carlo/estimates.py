"""What independent runs say together at one λ, with errors from their spread.

Each run's Z is unbiased, so the runs are averaged as Z, and each counts toward any other mean by
its share of that. Errors are the jackknife's, which leaves out one run at a time, widened so that
±1.96 of them is Student's 95% interval. The log of the mean is low by about half its variance,
which is added back.

Runs that came by different routes may each have missed what the others found, and then are too
low. So routes are compared region by region: averaged where they agree, and else the higher counts.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax, stdtrit

from inference.support.arrays import Floats, Ints, log_of
from klcontrol.solvers.monte_carlo.annealing import RUNS, Populations, resampled
from klcontrol.solvers.monte_carlo.guides import Guides

_WIDENING = float(stdtrit(RUNS - 1, 0.975) / ndtri(0.975))
_OTHERS = ~np.eye(RUNS, dtype=np.bool_)
_KEPT_NUMBERS, _KEPT_PARTICLES = 2**15, (16, 512)  # of each run
_APART = 2.5  # standard errors between routes that disagree
_CREDIBLE = 0.8
_LARGEST_ERROR = 2.0  # of a log mean; the jackknife's has no bound where one run outweighs the rest
_log_sum = np.logaddexp.reduce


def jackknife(left_out: Floats) -> float:
    """The standard error of an estimate, from its values with each run left out."""
    return _WIDENING * math.sqrt((RUNS - 1) * float(left_out.var()))


def _shares(log_weights: Floats, axis: int | tuple[int, ...] = 0) -> Floats:
    """Normalise along axes. Where there is no weight, the shares are equal."""
    is_empty = log_weights.max(axis, keepdims=True) == -np.inf
    return np.asarray(softmax(np.where(is_empty, 0.0, log_weights), axis))


def _left_out(log_zs: Floats) -> Floats:
    """How far the log of the runs' mean moves without each run, up to a constant."""
    return np.log(np.maximum(_OTHERS @ _shares(log_zs), 1e-300))


class Estimate(NamedTuple):
    """What each run found, with ``size`` particles, and some of those with equal weights."""

    log_masses: Floats  # (run, region), which add up to the run's Z
    region_rewards: Floats
    particles: Ints  # (run, particle, agent, stage)
    regions: Ints
    size: int

    @classmethod
    def of(cls, runs: Populations, guides: Guides, rng: np.random.Generator) -> "Estimate":
        size, regions = runs.particles.shape[1], guides.regions(runs.particles)
        places, shares = (np.arange(RUNS)[:, None], regions), np.exp(runs.log_shares)
        masses, totals = np.zeros((2, RUNS, len(guides.shortfalls)))
        np.add.at(masses, places, shares)
        np.add.at(totals, places, shares * runs.reward)
        log_masses, rewards = runs.log_z[:, None] + log_of(masses), totals / masses.clip(1e-300)
        return cls(log_masses, rewards, *_kept(runs.particles, regions, shares, rng), size)

    @property
    def log_zs(self) -> Floats:
        return np.asarray(_log_sum(self.log_masses, axis=1))

    @property
    def rewards(self) -> Floats:
        """Each run's mean reward."""
        return np.asarray((_shares(self.log_masses, 1) * self.region_rewards).sum(axis=1))

    @property
    def shares(self) -> Floats:
        """Each run's share of Z."""
        return _shares(self.log_zs)

    @property
    def effective_runs(self) -> float:
        return float(1 / (self.shares**2).sum())

    @property
    def log_z(self) -> float:
        variance = (RUNS / self.effective_runs - 1) / (RUNS - 1)
        return float(_log_sum(self.log_zs)) - math.log(RUNS) + variance / 2

    @property
    def log_z_left_out(self) -> Floats:
        return _left_out(self.log_zs)

    def mean(self, of_runs: Floats, weights: Floats | None = None) -> tuple[float, Floats]:
        """The mean of the runs' own, by default by their shares; and the same without each run."""
        weights = self.shares if weights is None else weights
        mean, rest = float(weights @ of_runs / weights.sum()), _OTHERS @ weights
        shifts = _OTHERS @ (weights * (of_runs - mean))
        return mean, mean + np.divide(shifts, rest, out=np.zeros(RUNS), where=rest > 0)


def _kept(
    particles: Ints, regions: Ints, shares: Floats, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Resample each run's particles and their regions, to no more than a solution should hold."""
    most = int(np.clip(_KEPT_NUMBERS // particles[0, 0].size, *_KEPT_PARTICLES))
    drawn = np.array([resampled(own, rng, min(len(own), most)) for own in shares])
    return particles[np.arange(RUNS)[:, None], drawn], regions[np.arange(RUNS)[:, None], drawn]


def pooled(parts: Sequence[Estimate], factors: Floats, rng: np.random.Generator) -> Estimate:
    """Join each run with its counterparts. ``factors`` (part, region) add up to 1 by region."""
    log_factors = np.broadcast_to(log_of(factors), (len(parts), parts[0].log_masses.shape[1]))
    log_masses = np.array([part.log_masses for part in parts]) + log_factors[:, None]
    rewards = (_shares(log_masses) * [part.region_rewards for part in parts]).sum(axis=0)
    log_weights = [
        part.log_zs[:, None] + own[part.regions] - math.log(part.regions.shape[1])
        for part, own in zip(parts, log_factors, strict=True)
    ]
    particles = np.concatenate([part.particles for part in parts], axis=1)
    regions, size = np.hstack([part.regions for part in parts]), sum(part.size for part in parts)
    kept = _kept(particles, regions, _shares(np.hstack(log_weights), 1), rng)
    return Estimate(_log_sum(log_masses), rewards, *kept, size)


def route_factors(routes: Sequence[Estimate]) -> tuple[Floats, Floats]:
    """The factors that join routes, (route, region), and each route's share of the variance."""

    def error(log_zs: Floats) -> float:
        return min(jackknife(_left_out(log_zs)), _LARGEST_ERROR) + 1e-12

    log_masses = np.array([route.log_masses for route in routes])
    totals = _log_sum(log_masses, axis=1)
    errors, seen = np.zeros(totals.shape), (totals > -np.inf).any(axis=0)
    errors[:, seen] = np.apply_along_axis(error, 1, log_masses[:, :, seen])
    # A route is out where another is higher beyond doubt. The higher one's own error is no reason
    # to doubt it much, since an unbiased Z passes k times the truth with a chance under 1/k.
    doubts = np.hypot(errors[:, None], errors.clip(max=_CREDIBLE))
    is_in = (totals[:, None] + _APART * doubts >= totals).all(axis=1)
    factors = is_in / np.array([[error(route.log_zs) ** 2] for route in routes])
    factors /= factors.sum(axis=0)
    variances = _shares(log_masses + log_of(factors)[:, None], (0, 1, 2)).sum(axis=2).var(axis=1)
    return factors, (variances + 1e-300) / (variances + 1e-300).sum()
