"""Figures with 95% intervals, and what an interval says of a claim."""

import math
from typing import NamedTuple

import pandas as pd

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A figure and its interval. Without data all three are NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def verdict(self, threshold: float, above: bool) -> str:
        """A claim holds or fails only if the whole interval is on one side of its threshold."""
        if self.low > threshold:
            return "holds" if above else "fails"
        if self.high < threshold:
            return "fails" if above else "holds"
        return "undecided"


def share(successes: "pd.Series[bool]") -> Estimate:
    """The share of independent trials that succeed, with Wilson's interval."""
    from scipy.stats import binomtest

    if successes.empty:
        return Estimate()
    test = binomtest(int(successes.sum()), len(successes))
    return Estimate(test.statistic, *test.proportion_ci(CONFIDENCE, "wilson"))


def mean(per_seed: "pd.Series[float]") -> Estimate:
    """The mean of one number for each seed, with Student's interval."""
    from scipy.stats import t

    if len(per_seed) < 2:
        return Estimate(per_seed.mean(), -math.inf, math.inf) if len(per_seed) else Estimate()
    centre, error = float(per_seed.mean()), float(per_seed.std()) / math.sqrt(len(per_seed))
    margin = float(t.ppf((1 + CONFIDENCE) / 2, len(per_seed) - 1)) * error
    return Estimate(centre, centre - margin, centre + margin)
