"""Figures with 95% intervals, and what an interval says of a claim."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from comparisons.text import number
from inference.support.arrays import Floats

CONFIDENCE = 0.95
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A figure and its interval. Without data all three are NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def __str__(self) -> str:
        value, low, high = (number(round(figure, 3)) for figure in self)
        return f"{value} ({low} to {high})"

    def verdict(self, threshold: float, above: bool) -> str:
        """A claim holds or fails only if the whole interval is on one side of its threshold."""
        if self.low > threshold:
            return "holds" if above else "fails"
        if self.high < threshold:
            return "fails" if above else "holds"
        return "undecided"


def share(successes: "pd.Series[bool]") -> Estimate:
    """The share of independent trials that succeed, with Wilson's interval."""
    if successes.empty:
        return Estimate()
    test = stats.binomtest(int(successes.sum()), len(successes))
    return Estimate(test.statistic, *test.proportion_ci(CONFIDENCE, "wilson"))


def mean(per_seed: "pd.Series[float]") -> Estimate:
    """The mean of one number for each seed, with Student's interval."""
    if len(per_seed) < 2:
        return Estimate(per_seed.mean(), -math.inf, math.inf) if len(per_seed) else Estimate()
    centre, error = float(per_seed.mean()), float(per_seed.std()) / math.sqrt(len(per_seed))
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, len(per_seed) - 1)) * error
    return Estimate(centre, centre - margin, centre + margin)


def share_by_seed(successes: "pd.Series[bool]", seeds: "pd.Series[int]") -> Estimate:
    """The share of trials that succeed, where those of one seed are not independent.

    Student's interval over seeds allows for that, but shrinks to nothing if a few seeds happen to
    agree. So it is widened to hold Wilson's.
    """
    over_seeds, pooled = mean(successes.astype(float).groupby(seeds).mean()), share(successes)
    low, high = min(over_seeds.low, pooled.low), max(over_seeds.high, pooled.high)
    return Estimate(pooled.value, max(low, 0.0), min(high, 1.0))


def last_crossing(successes: pd.DataFrame) -> Estimate:
    """The last λ at which a share falls through ½, from trials as (seed, λ), with a bootstrap.

    It is interpolated between the two values of λ around it.
    """
    lams, trials = successes.columns.to_numpy(float), successes.to_numpy(float)

    def crossing(shares: Floats) -> float:
        above = np.flatnonzero(shares > 0.5)
        if not len(above) or above[-1] == len(lams) - 1:
            return math.nan
        pair = [above[-1] + 1, above[-1]]
        return float(np.interp(0.5, shares[pair], lams[pair]))

    draws = np.random.default_rng(0).integers(len(trials), size=(_RESAMPLES, len(trials)))
    found = np.array([crossing(trials[seeds].mean(axis=0)) for seeds in draws])
    tail = (1 - CONFIDENCE) / 2
    # A resample with no crossing widens the interval at both ends.
    low = np.quantile(np.where(np.isnan(found), -np.inf, found), tail, method="lower")
    high = np.quantile(np.where(np.isnan(found), np.inf, found), 1 - tail, method="higher")
    return Estimate(crossing(trials.mean(axis=0)), float(low), float(high))
