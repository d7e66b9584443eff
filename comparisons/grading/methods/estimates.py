"""Means of sampled terms, with standard errors that allow for what the sample did not see.

An event of probability up to 3/n is missing from one sample of n in twenty. If it changes a
trajectory's term by ``scale``, the mean is off by up to 3 × scale / n. Half of that is added in
quadrature to the usual standard error, so two standard errors cover it.

What is missed can only raise a divergence by much, never lower it: a log ratio is below -k with
probability at most e^-k. So where the unseen part could be half of a KL estimate or more, only a
lower bound is vouched for: the estimate, less three sampling errors and what that little could be.
"""

import math
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from comparisons.grading.reference import Reference
from comparisons.grading.score import BOUNDS, ESTIMATE, LOWER_BOUND, MISSING, Measure, as_fields
from inference.support.arrays import Floats, Ints, log_of
from klcontrol.model.problem import Problem

_UNSEEN = 3.0  # an event that is expected this often is still missed by one sample in twenty
_DOMINANT = 0.5  # if the unseen part may be this share of a KL, its estimate misleads
_FALSE_ALARM = 1e-6  # the chance that ``too_low`` refuses right log-probabilities
_BETS = (0.01, 0.1, 0.5, 1.0)  # small ones find a fault in few draws, large ones a fault in all
_REFUTING = 5.0  # standard errors by which a cost must be below the reference's to refute it
_ARITHMETIC = 1e-9  # a limit that is passed by less, relatively, is passed by rounding
ROUNDING = 0.02  # nats by which a user's log-probability of a trajectory may be off
SURPRISE = 10.0  # the log ratio of an unseen trajectory, apart from its reward


@runtime_checkable
class FromRuns(Protocol):
    """A Monte Carlo p*. Its paths are independent only from run to run; its log Z has an error."""

    lam: float

    def sample_by_run(self, n: int, rng: np.random.Generator) -> tuple[Ints, Ints]: ...
    def mean_with_error(self, values: Floats, runs: Ints, log_z: float) -> tuple[float, float]: ...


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
        """As a KL: never negative, and with a lower bound where rare events may dominate."""
        if math.isinf(self.value):
            return self.measure()
        value = max(0.0, self.value)
        if open_ended or self.unseen > _DOMINANT * value:
            return Measure(value, self.se, LOWER_BOUND, self.least_divergence)
        return Measure(value, self.se, ESTIMATE)

    @property
    def least_divergence(self) -> float:
        return max(0.0, self.value - 3 * self.error - self.missed * (self.value + 1))

    def in_nats(self, lam: float, log_z: float, log_z_se: float = 0.0) -> "Mean":
        """A cost as a reverse KL."""
        error = math.hypot(self.error / lam, log_z_se)
        return Mean(self.value / lam + log_z, error, self.unseen / lam, self.missed)


def reverse_kl(cost: Mean, reference: Reference, open_ended: bool) -> tuple[Measure, Reference]:
    """Return C / λ + log Z, and the reference: set aside, if no policy could cost so little."""
    if (best := reference.solution or reference.estimate) is None:
        return MISSING, reference
    if math.isinf(cost.value):
        return cost.measure(), reference
    if reference.bracket is None:
        kl = cost.in_nats(best.lam, -best.cost / best.lam, best.log_z_se or 0.0)
        if best.exact or kl.value >= -_REFUTING * kl.se - _ARITHMETIC * (1 + abs(best.log_z)):
            return kl.divergence(open_ended), reference
        reference = reference.bracketed()
    low, high = (cost.in_nats(best.lam, log_z) for log_z in reference.bracket or ())
    lower = low.least_divergence if math.isfinite(low.value) else 0.0
    upper = math.inf if open_ended else max(lower, high.value + 3 * high.se)
    return Measure(None, None, BOUNDS, lower, upper), reference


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


def beside_optimum(
    measures: dict[str, Measure], reference: Reference
) -> tuple[dict[str, Any], list[str]]:
    """Lay measures out as fields, with p*'s cost. Also returns notes on what is out of bounds."""
    best, notes, optimal = reference.trusted, [], MISSING
    if best:
        optimal = Measure(best.cost, best.lam * (best.log_z_se or 0.0))
    control, cost = (measures.get(name, MISSING) for name in ("control_cost", "expected_cost"))
    if control.value is not None and control.value < 0:  # like the other KLs, it stops at 0
        measures = measures | {"control_cost": control._replace(value=0.0)}
        if control.value < -_ARITHMETIC:
            notes.append(f"Sampling error put the control cost at {control.value:.6g}; 0 is given.")
    if best and cost.value is not None and cost.value < best.cost:
        close = cost.value > best.cost - _ARITHMETIC * (1 + abs(best.cost))
        if close or cost.se == optimal.se == 0:  # only rounding put it there
            measures = measures | {"expected_cost": cost._replace(value=best.cost)}
        else:
            notes.append("Sampling error put the expected cost below p*'s.")
    fields = as_fields(measures | {"optimal_cost": optimal}) | {"reference": reference.kind}
    return fields, [*notes, reference.doubt] if reference.doubt else notes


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
