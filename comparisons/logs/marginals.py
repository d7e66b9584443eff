"""How far a log's visits are from p*'s marginals.

The distance of a log from p* is the total variation between the two distributions of one agent's
state, averaged over the agents and t = 1 … T. Even episodes drawn from p* have some distance: a
state of probability p is seen Binomial(n, p) times, whose mean absolute deviation is known.
A Monte Carlo reference's own marginals are as noisy as those of some number m of episodes, which
the spread of its runs shows. The noise is then that of 1 / (1/n + 1/m) episodes.
"""

import math
from typing import Any

import numpy as np

from comparisons.grading.methods.estimates import mean_of
from comparisons.grading.reference import Reference
from inference.support.arrays import Floats, Ints
from inference.support.progress import progress
from klcontrol.solvers.solution import Solution

# Logs drawn from p* to measure ``marginal_noise_sd``, which twenty give to about a sixth.
_NOISE_LOGS, _NOISE_EPISODES = 20, 250


def marginal_fields(reference: Reference, paths: Ints, rng: np.random.Generator) -> dict[str, Any]:
    """Return the distance of a log from p*, and what sampling noise alone would give."""
    best, count = reference.estimate or reference.required(), len(paths)
    optimal, size, trials = _Marginals(best), min(count, _NOISE_EPISODES), []
    distance, influence = optimal.distance(paths)
    if reference.estimate:
        drawn, runs = reference.estimate.policy.sample_by_run(_NOISE_LOGS * _NOISE_EPISODES, rng)
        logs = iter(np.split(drawn[: _NOISE_LOGS * size], _NOISE_LOGS))
        count = max(1, round(1 / (1 / count + optimal.excess_variance(drawn, runs))))
    else:
        logs = (best.policy.sample_states(size, rng) for _ in range(_NOISE_LOGS))
    # The spread relative to the mean hardly depends on a log's size, so small logs measure it.
    with progress("Grading the log", _NOISE_LOGS) as advance:
        for log in logs:
            trials.append(optimal.distance(log)[0])
            advance(1)
    noise = optimal.expected_distance(count)
    return {
        "marginal_distance": distance,
        "marginal_distance_se": mean_of(influence, 0.0).se if len(paths) > 1 else None,
        "marginal_noise": noise,
        "marginal_noise_sd": noise
        and float(np.std(trials, ddof=1)) * noise / optimal.expected_distance(size),
    }


class _Marginals:
    """A solution's marginals at t = 1 … T, end to end, and how far logs are from them."""

    def __init__(self, solution: Solution) -> None:
        problem = solution.problem
        shape, n_states = (problem.horizon, problem.n_agents), math.prod(problem.state_shape)
        layers = [solution.state_marginal(t + 1, agent) for t, agent in np.ndindex(shape)]
        # A state's key is its number, counted on from those of the earlier times and agents.
        self._first_keys = n_states * np.arange(len(layers)).reshape(shape)
        keys = np.concatenate([x + np.int64(k * n_states) for k, (x, _) in enumerate(layers)])
        order = keys.argsort(kind="stable")
        self._keys, self._chances = keys[order], np.concatenate([p for _, p in layers])[order]

    def _visits(self, paths: Ints) -> tuple[Ints, Ints]:
        """Each visit's place among the marginals, (layer, episode), and the count of each place."""
        keys = (self._first_keys + paths[:, 1:]).reshape(len(paths), -1)
        places = self._keys.searchsorted(keys.T)  # a layer at a time, which the cache holds
        return places, np.bincount(places.ravel(), minlength=len(self._keys))

    def distance(self, paths: Ints) -> tuple[float, Floats]:
        """The distance, and each episode's first-order share in it (the delta method)."""
        places, counts = self._visits(paths)
        excess = counts / len(paths) - self._chances
        influence = np.sign(excess)[places].mean(axis=0) / 2
        return float(abs(excess).sum() / (2 * len(places))), influence

    def excess_variance(self, paths: Ints, runs: Ints) -> float:
        """1/m: how much more the runs' marginals differ than independent paths would make them."""
        groups = [paths[runs == run] for run in np.unique(runs)]
        mean, shares = (
            self._visits(paths)[1] / len(paths),
            np.array([*map(len, groups)]) / len(paths),
        )
        spread = sum(((self._visits(own)[1] - len(own) * mean) ** 2).sum() for own in groups)
        if not (independent := float(mean @ (1 - mean)) * (1 - shares @ shares)):
            return 0.0
        return max(0.0, float(spread / len(paths) / independent - 1) / len(paths))

    def expected_distance(self, n: int) -> float:
        """By de Moivre: E|X - np| = 2k C(n, k) p^k (1 - p)^(n - k + 1), with k = ⌊np⌋ + 1."""
        from scipy.special import gammaln

        p = self._chances[(self._chances > 0) & (self._chances < 1)]
        k = np.minimum(np.floor(n * p) + 1, n)
        log_ways = gammaln(n + 1) - gammaln(k) - gammaln(n - k + 1)
        halves = np.exp(log_ways + k * np.log(p) + (n - k + 1) * np.log1p(-p))
        return float(halves.sum() / (n * self._first_keys.size))
