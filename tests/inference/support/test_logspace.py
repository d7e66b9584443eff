import numpy as np
from scipy.special import logsumexp

from inference.support.logspace import log_softmax, log_sum


def test_vector_exp_and_log_keep_double_precision():
    rows = np.random.default_rng(0).normal(size=(5000, 7)) * np.geomspace(1e-3, 1e3, 5000)[:, None]
    np.testing.assert_allclose(log_sum(rows), logsumexp(rows, axis=1), rtol=1e-14, atol=1e-15)
    assert (log_softmax(np.full((2, 3), -np.inf)) == -np.inf).all()
