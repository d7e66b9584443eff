"""Maximum likelihood for a softmax of linear features, by Newton's method.

The loss is convex, so the fit stops when the gain that a full Newton step promises is below
``_TOLERANCE`` nats. Where the best θ is infinite, that leaves the loss as near to its infimum.
"""

import numpy as np

from inference.arrays import Bools, Floats, weighted
from inference.logspace import log_softmax

_TOLERANCE = 1e-10
_ACCEPTABLE = 1e-6
_MAX_STEPS = 500
_RIDGE = 1e-13
_FLAT = 1e-100  # a feature that varies less than this, of its range, has no curvature left


def fit_softmax(features: Floats, counts: Floats, legal: Bools) -> Floats:
    """Fit θ to ``counts`` (..., choice) of the choices, whose features are (..., choice, F)."""
    n_choices, n_features = features.shape[-2:]
    counts, legal = counts.reshape(-1, n_choices), legal.reshape(-1, n_choices)
    features, totals = features.reshape(-1, n_choices, n_features), counts.sum(axis=1)
    reference = features[np.arange(len(legal)), legal.argmax(axis=1), None]
    features = (features - reference) * legal[..., None]  # only differences in a group matter

    def fit(theta: Floats) -> tuple[float, Floats]:
        log_probs = log_softmax(np.where(legal, features @ theta, -np.inf))
        return -float(weighted(counts, log_probs).sum()), np.exp(log_probs)

    def newton(probs: Floats, counts: Floats) -> tuple[Floats, float]:
        """A step, and the gain that it promises."""
        centred = (features - probs[:, None] @ features).reshape(-1, n_features)
        gradient = -counts.ravel() @ centred
        hessian = (centred.T * (probs * totals[:, None]).ravel()) @ centred
        scale = np.sqrt(hessian.diagonal())
        scale = np.where(scale > _FLAT * abs(centred).max(axis=0), scale, np.inf)
        scaled = hessian / scale / scale[:, None] + _RIDGE * np.eye(n_features)
        step = -np.linalg.solve(scaled, gradient / scale) / scale
        return step, -float(gradient @ step)

    theta, promised = np.zeros(n_features), np.inf
    loss, probs = fit(theta)
    for _ in range(_MAX_STEPS):
        step, promised = newton(probs, counts)
        if settled := promised < _TOLERANCE:
            # Choices that no longer happen can still dominate the curvature, if their features
            # are huge, and hide what is left to gain. So look once more without them.
            live = np.maximum(probs * totals[:, None], counts) > _TOLERANCE * 10
            step = newton(probs * live, counts * live)[0]
        for size in 0.5 ** np.arange(8 if settled else 60):
            trial = fit(theta + size * step)
            if trial[0] < loss - (_ACCEPTABLE if settled else 0.1 * size * promised):
                theta, (loss, probs) = theta + size * step, trial
                break
        else:
            break
    if promised > _ACCEPTABLE:
        raise ValueError(
            f"the best policy for these features was not found: up to {promised:.2g} nats may "
            "remain. Features that nearly repeat each other can cause this"
        )
    return theta
