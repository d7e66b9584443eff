"""Maximum likelihood for a softmax of linear features, by damped Newton steps.

In each *group* one *outcome* o is chosen, with probability ∝ exp(θ·φ_o). The loss

    L(θ) = Σ_groups total · log Σ_o exp(θ·φ_o) − Σ_o count_o θ·φ_o

is convex. A step is −(H + μI)⁻¹ ∇L. A plain Newton step would throw rare outcomes so far that they
have no curvature left to bring them back, so μ falls only as fast as the steps keep their promise
(Levenberg and Marquardt). The fit ends when an undamped step promises less than ``_TOLERANCE``
nats. Where the best θ is infinite, that leaves the loss as near to its infimum.
"""

from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, offsets
from inference.support.logspace import normalise_blocks

_TOLERANCE = 1e-11  # nats; well below the nine decimals that a floor is reported to
_MAX_STEPS = 2000  # only a guard: a fit that reaches it is an error
_FIRST_DAMPING = 1e-3  # Marquardt's usual start; features are scaled to size 1
_RARE = 1e-10  # an outcome that is chosen less often sets no scale
_ROUNDING = 1e-14  # of a sum, relative to its terms
_TINY = 1e-140  # the square of a smaller ratio is out of range
_SIMILAR, _SAME = 1e-2, 1e-11  # the part of a feature that the others do not explain


class Choices(NamedTuple):
    """How often each outcome is chosen, and among which."""

    features: Floats  # (outcome, F), less any part that all the outcomes of a group share
    counts: Floats  # (outcome,)
    totals: Floats  # (group,)
    starts: Ints  # group g chooses among outcomes[starts[g]:starts[g + 1]]
    outcomes: Ints


def separate_choices(features: Floats, counts: Floats, legal: Bools) -> Choices:
    """Groups that share no outcome, from features (..., choice, F) and the rest (..., choice)."""
    counts, legal = counts.reshape(-1, counts.shape[-1]), legal.reshape(-1, legal.shape[-1])
    features, sizes = features.reshape(*legal.shape, -1), legal.sum(axis=1)
    usual = features[np.arange(len(legal)), counts.argmax(axis=1)]
    relative = differences(features[legal], usual.repeat(sizes, axis=0))
    outcomes = np.arange(len(relative))
    return Choices(relative, counts[legal], counts.sum(axis=1), offsets(sizes), outcomes)


def differences(features: Floats, reference: Floats) -> Floats:
    """Subtract, without leaving rounding errors that a fit would take for a feature."""
    gaps = features - reference
    gaps[abs(gaps) < _ROUNDING * abs(reference)] = 0.0
    return gaps


def fit_softmax(choices: Choices) -> Floats:
    """Return a θ at which the loss is at its infimum."""
    basis = scaled_basis(choices)
    choices = choices._replace(features=choices.features @ basis)
    here, damping = _Point(choices, np.zeros(basis.shape[1])), _FIRST_DAMPING
    for _ in range(_MAX_STEPS):
        better, damping = _descend(here, _Quadratic(here), damping)
        if better is None:
            # Outcomes that no longer happen can still dominate the curvature, if their features
            # are huge, and hide what is left to gain. So look once more without them.
            better, _ = _descend(here, _Quadratic(here, _RARE), damping)
        if better is None:
            return basis @ here.theta
        here = better
    raise ValueError(f"the fit of these features was still improving after {_MAX_STEPS:,} steps")


def scaled_basis(choices: Choices) -> Floats:
    """Combinations of the features, (F, rank), that are of size 1 and far from collinear."""
    from scipy.linalg import qr, solve_triangular

    sizes = abs(choices.features)
    scale = sizes[choices.counts > _RARE].max(axis=0, initial=0.0)
    scale = np.where(scale > _TINY * sizes.max(axis=0), scale, sizes.max(axis=0))
    scale[scale == 0] = 1.0
    rows = choices.features / scale
    rows /= abs(rows).max(axis=1, keepdims=True, initial=1.0)  # huge rows would hide the others
    lengths = np.maximum(np.linalg.norm(rows, axis=0), 1.0)
    _, triangle, order = qr(rows / lengths, mode="raw", pivoting=True, overwrite_a=True)
    unexplained = abs(triangle.diagonal())
    distinct, rank = (int((unexplained > part).sum()) for part in (_SIMILAR, _SAME))
    # The Hessian would square their condition, so similar features give way to their residuals.
    basis = np.zeros((len(scale), rank))
    basis[order[:distinct], range(distinct)] = 1 / scale[order[:distinct]]
    if rank > distinct:
        residuals = solve_triangular(triangle[:rank, :rank], np.eye(rank)[:, distinct:])
        residuals /= abs(rows[:, order[:rank]] / lengths[order[:rank]] @ residuals).max(axis=0)
        basis[order[:rank], distinct:] = residuals / (scale * lengths)[order[:rank], None]
    return basis


class _Point:
    """The loss at one θ."""

    def __init__(self, choices: Choices, theta: Floats) -> None:
        self.choices, self.theta, logits = choices, theta, choices.features @ theta
        self.log_probs, log_totals = normalise_blocks(
            logits[choices.outcomes], choices.starts, in_place=True
        )
        self.loss = float(choices.totals @ log_totals - choices.counts @ logits)
        self.error = _ROUNDING * float(choices.counts @ abs(logits))


class _Quadratic:
    """The loss around a point, to second order, without the outcomes rarer than ``least``."""

    def __init__(self, at: _Point, least: float = 0.0) -> None:
        from scipy.sparse import csr_array

        features, counts, totals, starts, outcomes = at.choices
        probs = csr_array((np.exp(at.log_probs), outcomes, starts), (len(totals), len(counts)))
        expected = totals @ probs
        if least:
            features = features * (np.maximum(expected, counts) > least)[:, None]
        means = probs @ features
        moments = (features.T * expected) @ features
        self.gradient = (expected - counts) @ features
        self.hessian = moments - (means.T * totals) @ means
        # Curvature below the rounding errors of the Hessian and the gradient means nothing.
        self.noise = _ROUNDING * (
            moments.diagonal() + np.einsum("o,of,of->f", counts, *[features] * 2)
        )

    def step(self, damping: float) -> tuple[Floats, float]:
        """A step, and the gain that it promises."""
        hessian = self.hessian + np.diag(self.noise + damping + _ROUNDING**2)
        scale = np.sqrt(abs(hessian.diagonal()))
        curvatures, axes = np.linalg.eigh(hessian / scale / scale[:, None])
        slopes = (self.gradient / scale) @ axes
        lengths = slopes / np.maximum(abs(curvatures), _ROUNDING)
        return -(axes @ lengths) / scale, float(slopes @ lengths) / 2


def _descend(here: _Point, model: _Quadratic, damping: float) -> tuple[_Point | None, float]:
    """Return a better point, or None if no damping leads to one, and the damping to try next."""
    least = max(_TOLERANCE, here.error)
    if model.step(0.0)[1] < least:
        return None, damping
    while model.step(damping)[1] < least:
        damping /= 10
    while True:
        step, promised = model.step(damping)
        if promised < least / 100:
            return None, damping
        there = _Point(here.choices, here.theta + step)
        if (gain := here.loss - there.loss) > max(promised / 4, there.error):
            return there, max(damping / (10 if gain > 0.75 * promised else 2), _ROUNDING**2)
        damping *= 10
