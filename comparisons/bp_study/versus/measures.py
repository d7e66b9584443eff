"""The comparison's figures and verdicts, from its rows.

No row is dropped for being uncertain, since the hard layouts would go first. A KL that has no
estimate to rely on stands as a range, and a verdict must hold at both its ends.
"""

import math

import numpy as np
import pandas as pd

from comparisons.bp_study.versus.tasks import COSTS, LEARNERS
from comparisons.grading.reference import BY_EXACT, BY_MONTE_CARLO
from comparisons.grading.score import BOUNDS, LOWER_BOUND, vouched_for
from comparisons.thesis.estimates import Estimate, mean

CASE = ["game", "layout", "cost", "lam"]  # the rows of one case share a reference
_FIRST_HORIZON = 5  # that of version 0.1, whose rows do not say
_UNPRICED = 2.0**50  # the least clique of a plan that is too large to price


def named(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with their size in words, as ``game``, whose order is that of size."""
    table = table.assign(horizon=table.get("horizon", _FIRST_HORIZON))
    table = table.sort_values(["hunters", "horizon"], kind="stable")
    grid = table.side.map(" on {0}×{0}".format) if "side" in table else ""
    names = table.hunters.map("{} hunters".format) + grid + table.horizon.map(", {} moves".format)
    return table.assign(game=pd.Categorical(names, names.unique()))


def references(versus: pd.DataFrame) -> pd.DataFrame:
    """Return each case's reference. The true log Z is from ``low`` to ``high``, up to ``se``."""
    rows = versus[versus.method.isin([BY_EXACT, BY_MONTE_CARLO])]
    more = rows.reindex(columns=["log_z_se", "log_z_lower", "log_z_upper"]).astype(float)
    return rows.assign(
        trusted=more.log_z_lower.isna(),
        se=more.log_z_se.fillna(0.0),
        low=more.log_z_lower.fillna(rows.log_z),
        high=more.log_z_upper.fillna(rows.log_z),
    )


def scored(versus: pd.DataFrame) -> pd.DataFrame:
    """Return the policies' rows. ``low`` and ``high`` are equal where the reverse KL is known."""
    rows = versus[versus.reverse_kl_kind.notna() & (versus.method != BY_EXACT)]
    parts = rows.reindex(columns=[f"reverse_kl{part}" for part in ("", "_se", "_lower", "_upper")])
    value, se, lower, upper = parts.to_numpy(float).T
    # Version 0.1 kept a lower bound without its estimate.
    most = np.where(np.isnan(lower), math.inf, value + 3 * se)
    kinds = [rows.reverse_kl_kind == kind for kind in (BOUNDS, LOWER_BOUND)]
    high = np.select(kinds, [upper, most], value)
    return rows.assign(low=vouched_for(rows, "reverse_kl"), high=high, se=se)


def bethe_errors(versus: pd.DataFrame) -> pd.DataFrame:
    """Return BP's log Z and its error, which is NaN where the reference has not converged."""
    best = references(versus).set_index(CASE)
    bp = versus[versus.method == "bp"].set_index(CASE)
    error = bp.log_z - best.log_z.where(best.trusted)
    columns = {"bethe": bp.log_z, "error": error, "converged": bp.converged.eq(True)}
    return pd.DataFrame(columns).reset_index()


def clique_bits(cliques: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with log₂ of the largest clique, as ``bits``."""
    return cliques.assign(bits=np.log2(cliques.largest_clique.replace(np.inf, _UNPRICED)))


def by_cost(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return a column as (layout, cost), for the layouts that have both costs."""
    return rows.pivot(index="layout", columns="cost", values=column).reindex(columns=COSTS).dropna()


def path_less_end(rows: pd.DataFrame, low: str = "low", high: str = "high") -> Estimate:
    """The mean over layouts of a quantity under path cost less under end cost.

    The interval holds Student's for both the least and the greatest differences that the ranges
    allow, and the value is midway between those.
    """
    lows, highs = by_cost(rows, low), by_cost(rows, high)
    gaps = lows.path - highs.end, highs.path - lows.end
    if not np.isfinite(gaps).all():
        return Estimate(math.nan, -math.inf, math.inf)
    least, most = map(mean, gaps)
    ends = min(least.low, most.low), max(least.high, most.high)
    return Estimate((least.value + most.value) / 2, *ends)


def learners_gains(policies: pd.DataFrame) -> pd.DataFrame:
    """Path cost's effect on each learner: on its KL, and on the share of the walk's it removes."""
    walk = policies[policies.method == "passive"][[*CASE, "low", "high"]]
    rows = policies[policies.method.isin(LEARNERS)].merge(walk, on=CASE, suffixes=("", "_walk"))
    # Doing worse than the walk counts as no gain, or a walk close to p* would swamp the mean.
    rows["least"] = (1 - rows.high / rows.low_walk).clip(lower=0).fillna(0.0)
    rows["most"] = (1 - rows.low / rows.high_walk).clip(lower=0).fillna(0.0)
    gains = []
    for (game, lam), case in rows.groupby(["game", "lam"], observed=True):
        for method, own in case.groupby("method", sort=False):
            lows, highs = by_cost(own, "low"), by_cost(own, "high")
            counts = {"layouts": len(lows), "closer": (highs.path < lows.end).sum()}
            counts["further"] = (lows.path > highs.end).sum()
            effects = {"nats": path_less_end(own), "share": path_less_end(own, "least", "most")}
            gains.append({"game": game, "lam": lam, "method": method} | counts | effects)
    return pd.DataFrame(gains)
