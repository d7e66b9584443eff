"""Means of sampled terms, with standard errors that allow for what the sample did not see.

An event of probability up to 3/n is missing from one sample of n in twenty. If it changes a
trajectory's term by ``scale``, the mean is off by up to 3 × scale / n. Half of that is added in
quadrature to the usual standard error, so two standard errors cover it.

What is missed can only raise a divergence by much, never lower it: a log ratio is below -k with
probability at most e^-k. So where the unseen part could be half of a KL estimate or more, the
estimate is reported as a lower bound, less three sampling errors and what that little could be.
"""

import math
from typing import NamedTuple

import numpy as np

from comparisons.grading.reference import Reference
from comparisons.grading.score import ESTIMATE, EXACT, LOWER_BOUND, Measure
from inference.support.arrays import Floats, log_of
from klcontrol.model.problem import Problem

_UNSEEN = 3.0  # an event that is expected this often is still missed by one sample in twenty
_DOMINANT = 0.5  # if the unseen part may be this share of a KL, its estimate misleads
_FALSE_ALARM = 1e-6  # the chance that ``too_low`` refuses right log-probabilities
_BETS = (0.01, 0.1, 0.5, 1.0)  # small ones find a fault in few draws, large ones a fault in all
_ARITHMETIC = 1e-9  # a bound that is passed by less, relatively, is not worth a note
ROUNDING = 0.02  # nats by which a user's log-probability of a trajectory may be off
SURPRISE = 10.0  # the log ratio of an unseen trajectory, apart from its reward


class Mean(NamedTuple):
    """A sample mean, its sampling error, how far unseen events could move it, and their chance."""

    value: float
    error: float
    unseen: float
    missed: float

    @property
    def se(self) -> float:
        return math.hypot(self.error, self.unseen / 2)

    def measure(self) -> Measure:
        return (
            Measure(self.value)
            if math.isinf(self.value)
            else Measure(self.value, self.se, ESTIMATE)
        )

    def divergence(self, open_ended: bool = False) -> Measure:
        """As a KL: never negative, and a lower bound where rare events may dominate."""
        if math.isinf(self.value):
            return self.measure()
        if open_ended or self.unseen > _DOMINANT * self.value:
            bound = self.value - 3 * self.error - self.missed * (self.value + 1)
            return Measure(max(0.0, bound), self.se, LOWER_BOUND)
        return self.measure()


def mean_of(terms: Floats, scale: float) -> Mean:
    """Average one term per trajectory. An unseen one may be off by ``scale``, or as far as any."""
    if np.isinf(terms).any():
        return Mean(float(terms[np.isinf(terms)][0]), 0.0, 0.0, 0.0)
    value, count = float(terms.mean()), len(terms)
    scale = max(scale, float(abs(terms - value).max()))
    return Mean(
        value, float(terms.std(ddof=1)) / math.sqrt(count), _UNSEEN * scale / count, _UNSEEN / count
    )


def pooled(means: list[Mean]) -> Mean:
    """Weigh independent estimates of one number by their precision."""
    if certain := [mean for mean in means if mean.se == 0]:
        return certain[0]
    weights = np.array([mean.se**-2 for mean in means])
    weights /= weights.sum()
    values, errors, unseen, missed = np.array(means).T * weights
    return Mean(float(values.sum()), math.hypot(*errors), math.hypot(*unseen), float(missed.sum()))


def too_low(log_ratios: Floats) -> bool:
    """Whether these cannot be log p/r of independent draws from p, for any distribution r.

    E_p[r/p] ≤ 1, so the product of 1 - b + b r/p over the draws has a mean of at most 1 for each b
    in [0, 1]. By Markov's inequality it passes 1/α with probability at most α.
    """
    gains = -log_ratios - ROUNDING
    log_products = [np.logaddexp(log_of(1 - bet), math.log(bet) + gains).sum() for bet in _BETS]
    return bool(max(log_products) > math.log(len(_BETS) / _FALSE_ALARM))


def raise_to_bounds(measures: dict[str, Measure], reference: Reference) -> list[str]:
    """Raise a control cost below 0, and a cost below p*'s, in place. Returns a note for each."""
    bounds, notes = [("control_cost", 0.0, "0")], []
    if reference.solution:
        bounds.append(("expected_cost", reference.solution.cost, "p*'s"))
    for name, least, bound in bounds:
        value, se, kind = measures[name]
        if value is None or value >= least:
            continue
        measures[name] = Measure(least, se, kind)
        if least - value > _ARITHMETIC * (1 + abs(least)):
            error, what = "Rounding" if kind == EXACT else "Sampling error", name.replace("_", " ")
            notes.append(f"{error} put the {what} at {value:.6g}; it is raised to {bound}.")
    return notes


def log_ratio_at_stake(problem: Problem, lam: float) -> float:
    """About how much one wrong turn can change a trajectory's log p/p* by."""
    return reward_at_stake(problem) / lam + SURPRISE


def reward_at_stake(problem: Problem) -> float:
    """The most that one agent's wrong turn can change a trajectory's reward by."""
    payoffs, quorums = problem.payoffs, problem.payoffs.quorums
    stake = (abs(quorums.reward) * np.where(quorums.each, quorums.size, 1)).max(axis=1, initial=0.0)
    for table in payoffs.all_tables:
        spans = [np.ptp(np.append(values[values > -np.inf], 0.0)) for values in table.values]
        stake = np.maximum(stake, np.append(spans, 0.0)[table.row])
    return float(stake.sum())
