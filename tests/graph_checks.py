"""An inference result against the full table of a graph's log weights."""

import numpy as np
import pytest
from scipy.special import logsumexp

from inference import (
    ZeroWeightError,
)


def with_evidence(seed, joint):
    rng = np.random.default_rng(seed)
    evidence = {v: int(rng.integers(n)) for v, n in enumerate(joint.shape) if rng.random() < 0.2}
    for variable, state in evidence.items():
        joint = np.where(np.indices(joint.shape)[variable] == state, joint, -np.inf)
    return evidence, joint


def assert_matches(result, graph, joint):
    assert result.log_z == pytest.approx(logsumexp(joint), rel=1e-11, abs=1e-10)
    if result.log_z == -np.inf:
        with pytest.raises(ZeroWeightError):
            _ = result.marginals
        return
    chances, axes = np.exp(joint - logsumexp(joint)), list(range(joint.ndim))
    for v in axes:
        np.testing.assert_allclose(result.marginals[v], np.einsum(chances, axes, [v]), atol=1e-10)
    for number, factor in enumerate(graph.factors):
        expected = np.einsum(chances, axes, list(factor.scope))
        np.testing.assert_allclose(result.factor_marginal(number), expected, atol=1e-10)
