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


def fit_softmax(features: Floats, counts: Floats, legal: Bools) -> Floats:
    """Fit θ to ``counts`` (..., choice) of the choices, whose features are (..., choice, F)."""
    n_choices, n_features = features.shape[-2:]
    counts, legal = counts.reshape(-1, n_choices), legal.reshape(-1, n_choices)
    features, totals = features.reshape(-1, n_choices, n_features), counts.sum(axis=1)
    # Only differences within a group matter; giving them unit size keeps the Hessian well scaled.
    features = (features - features[np.arange(len(legal)), legal.argmax(axis=1), None]) * legal[
        ..., None
    ]
    scale = abs(features).max(axis=(0, 1))
    scale[scale == 0] = 1.0
    features /= scale

    def fit(theta: Floats) -> tuple[float, Floats]:
        log_probs = log_softmax(np.where(legal, features @ theta, -np.inf))
        return -float(weighted(counts, log_probs).sum()), np.exp(log_probs)

    theta, promised = np.zeros(n_features), np.inf
    loss, probs = fit(theta)
    for _ in range(_MAX_STEPS):
        centred = (features - probs[:, None] @ features).reshape(-1, n_features)
        gradient = -counts.ravel() @ centred
        hessian = (centred.T * (probs * totals[:, None]).ravel()) @ centred
        step = -np.linalg.solve(hessian + _RIDGE * np.eye(n_features), gradient)
        promised = -float(gradient @ step)
        if promised < _TOLERANCE:
            break
        size = 1.0
        while (trial := fit(theta + size * step))[
            0
        ] > loss - 0.1 * size * promised and size > 1e-15:
            size /= 2
        if trial[0] >= loss:
            break
        theta, (loss, probs) = theta + size * step, trial
    if promised > _ACCEPTABLE:
        raise ValueError(
            f"the best policy for these features was not found: up to {promised:.2g} nats may "
            "remain. Features that nearly repeat each other can cause this"
        )
    return np.asarray(theta / scale)
